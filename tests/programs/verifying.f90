program verifying
    use h5stitch
    implicit none

    if (h5stitch_verify_all(["."]) /= H5STITCH_INCOMPLETE) error stop 1
    if (h5stitch_merge(["dump.h5.*"], "dump.h5") /= H5STITCH_OK) error stop 2
    if (h5stitch_verify_all(["."], "threads = 1") /= H5STITCH_OK) error stop 3
    print "(a)", h5stitch_report()
end program
