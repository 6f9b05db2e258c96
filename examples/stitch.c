// Reads one plane of a set, merges it, and opens the result with the program's own libhdf5:
//     stitch 'testdata/cholla/0.h5.*' 0.h5 density
#include <h5stitch.h>
#include <hdf5.h>
#include <stdio.h>
#include <stdlib.h>

static void check(int status) {
    if (status != H5STITCH_OK) {
        fprintf(stderr, "error: %s\n", h5stitch_message());
        exit(status);
    }
}

int main(int argc, char **argv) {
    if (argc != 4) {
        fputs("usage: stitch INPUT OUTPUT DATASET\n", stderr);
        return H5STITCH_USAGE;
    }
    const char *inputs[] = {argv[1]}, *output = argv[2], *name = argv[3];

    h5stitch_set *set;
    size_t axes, cells = 1;
    uint64_t shape[H5STITCH_MAX_AXES], start = 0, count = 1;
    check(h5stitch_open(inputs, 1, NULL, &set));
    check(h5stitch_shape(set, name, &axes, shape));
    for (size_t axis = 1; axis < axes; axis++) cells *= shape[axis];
    double *plane = malloc(cells * sizeof *plane), sum = 0;
    check(h5stitch_read(set, name, 1, &start, &count, NULL, H5STITCH_FLOAT64, plane, cells));
    h5stitch_close(set);
    for (size_t cell = 0; cell < cells; cell++) sum += plane[cell];
    free(plane);
    printf("the first plane sums to %.6f\n", sum);

    check(h5stitch_merge(inputs, 1, output, "verify = true"));
    hid_t file = H5Fopen(output, H5F_ACC_RDONLY, H5P_DEFAULT);
    if (file < 0 || H5Lexists(file, name, H5P_DEFAULT) <= 0) return EXIT_FAILURE;
    printf("merged, and libhdf5 %d.%d finds %s\n", H5_VERS_MAJOR, H5_VERS_MINOR, name);
    return H5Fclose(file) < 0;
}
