! Reads one plane of a set with three axes, and then merges it: stitch 'testdata/cholla/0.h5.*' 0.h5 density
program stitch
    use, intrinsic :: iso_fortran_env, only: int64, real64
    use h5stitch
    implicit none
    character(4096) :: inputs(1), output, name
    type(h5stitch_set) :: set
    integer(int64), allocatable :: n(:)
    real(real64), allocatable :: plane(:, :)

    call get_command_argument(1, inputs(1))
    call get_command_argument(2, output)
    call get_command_argument(3, name)

    call check(h5stitch_open(inputs, set))
    call check(h5stitch_shape(set, name, n))
    allocate (plane(n(1), n(2)))
    call check(h5stitch_read(set, name, plane, start=[1, 1, 1], count=[n(1), n(2), 1_int64]))
    call h5stitch_close(set)
    print '(a, f0.6)', 'the first plane sums to ', sum(plane)

    call check(h5stitch_merge(inputs, output, 'verify = true'))
    print '(a)', 'merged'

contains

    subroutine check(status)
        integer, intent(in) :: status
        if (status /= H5STITCH_OK) error stop h5stitch_message()
    end subroutine
end program
