program restoring
    use h5stitch
    implicit none

    if (h5stitch_merge(["dump.h5.*"], "dump.h5", "delete_inputs = true") /= H5STITCH_OK) error stop 1
    if (h5stitch_restore(["dump.h5"], "rank = [0, 1]") /= H5STITCH_OK) error stop 2
    print "(a)", h5stitch_report()
end program
