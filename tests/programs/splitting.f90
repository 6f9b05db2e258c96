program splitting
    use h5stitch
    implicit none

    if (h5stitch_split(["dump.h5.*"], "output_dir = 'new'") /= H5STITCH_USAGE) error stop 1
    if (h5stitch_split(["dump.h5.*"], "ranks = [3, 1], output_dir = 'new'") /= H5STITCH_OK) error stop 2
    print "(a)", h5stitch_report()
end program
