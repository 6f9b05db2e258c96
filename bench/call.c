// usage: bench-call merge|merge_all|verify|inspect OPTIONS FILE INPUT...
#include <h5stitch.h>
#include <stdio.h>
#include <string.h>

int main(int argc, const char **argv) {
    const char *call = argv[1], *options = argv[2], *file = argv[3], **inputs = argv + 4;
    size_t count = argc - 4;
    int status = !strcmp(call, "inspect")  ? h5stitch_inspect(inputs, count, options)
                 : !strcmp(call, "verify") ? h5stitch_verify(file, inputs, count, options)
                                           : h5stitch_merge(inputs, count, strcmp(call, "merge") ? NULL : file, options);
    fputs(h5stitch_message(), stderr);
    return status;
}
