! Uses the Fortran module on the parts that are its arguments. test_c.py checks what it prints.
program reading
    use, intrinsic :: iso_fortran_env, only: int64, real32, real64
    use h5stitch
    implicit none
    character(1000), allocatable :: inputs(:)
    type(h5stitch_set) :: set
    integer(int64), allocatable :: n(:)
    integer :: i, status, cells(4, 3)
    real(real32) :: half(5, 6, 4)
    real(real64) :: time

    allocate (inputs(command_argument_count()))
    do i = 1, size(inputs)
        call get_command_argument(i, inputs(i))
    end do
    call check(h5stitch_open(inputs, set, 'threads = 2'))
    call check(h5stitch_shape(set, 'E   ', n))
    print *, n
    call check(h5stitch_read(set, 'E', cells(1::2, :), start=[1, 2, 3], count=[2, 3, 1], step=[3_int64, 2_int64, 1_int64]))
    print *, cells(1::2, :)
    call check(h5stitch_attribute(set, '/', 'time', time))
    call check(h5stitch_read(set, 'half', half))
    print *, time, sum(half)
    status = h5stitch_read(set, 'half', half, start=[0, 0, 0])
    print '(i0, 1x, a)', status, h5stitch_message()
    status = h5stitch_read(set, 'half', half, count=[5, 6])
    print '(i0, 1x, a)', status, h5stitch_message()
    call h5stitch_close(set)

    call check(h5stitch_inspect(inputs))
    call check(h5stitch_merge(inputs))
    call check(h5stitch_verify('dump.h5', inputs))
    print '(l1)', index(h5stitch_report(), '"status":"verified"') > 0

contains

    subroutine check(status)
        integer, intent(in) :: status
        if (status /= H5STITCH_OK) error stop h5stitch_message()
    end subroutine
end program
