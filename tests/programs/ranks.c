// Merges with the odd ranks of a job: ranks INPUT OUTPUT OPTIONS. Each of them prints its status and its report.
#include <h5stitch.h>
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
    const char *inputs[] = {argv[1]};
    if (h5stitch_merge_mpi_f(0, inputs, 1, argv[2], NULL) != H5STITCH_USAGE) return 1;

    int rank;
    MPI_Comm half;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
    if (rank % 2) {
        int status = h5stitch_merge_mpi(half, inputs, 1, argv[2], argv[3]);
        printf("[%d, %s]\n", status, h5stitch_report());
    }
    // The communicator is still the caller's.
    MPI_Barrier(half);
    MPI_Comm_free(&half);
    return MPI_Finalize();
}
