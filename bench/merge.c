// usage: bench-merge OUTPUT PART...
#include <h5stitch.h>
#include <stdio.h>

int main(int argc, const char **argv) {
    int status = h5stitch_merge(argv + 2, argc - 2, argv[1], "no_sync = true");
    fputs(h5stitch_message(), stderr);
    return status;
}
