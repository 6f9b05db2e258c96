! Merges every set in the working folder with all ranks of a job.
program ranks
    use h5stitch
    use mpi_f08
    implicit none
    call MPI_Init()
    if (h5stitch_merge_mpi(MPI_COMM_WORLD%mpi_val, ['.'], options='verify = true') /= H5STITCH_OK) then
        error stop h5stitch_message()
    end if
    call MPI_Finalize()
end program
