! h5stitch for Fortran 2018. Compile this file with your program, and link libh5stitch.
!
! The functions are those of h5stitch.h, for numbers only, and return its statuses. As in netCDF's Fortran interface,
! the fastest axis comes first and indices start at 1. Trailing blanks of strings are ignored.
module h5stitch
    use, intrinsic :: iso_c_binding
    implicit none
    private
    public :: h5stitch_merge, h5stitch_merge_mpi, h5stitch_verify, h5stitch_inspect, h5stitch_message, h5stitch_report
    public :: h5stitch_verify_all, h5stitch_restore, h5stitch_split
    public :: h5stitch_open, h5stitch_close, h5stitch_shape, h5stitch_read, h5stitch_attribute, h5stitch_passed_over

    integer, parameter, public :: H5STITCH_OK = 0, H5STITCH_OUTPUT = 1, H5STITCH_USAGE = 2, H5STITCH_INCOMPLETE = 3
    integer, parameter, public :: H5STITCH_INCONSISTENT = 4, H5STITCH_MISMATCH = 5, H5STITCH_INTERNAL = 6
    integer, parameter :: H5STITCH_MAX_AXES = 32
    integer(c_int), parameter :: H5STITCH_FLOAT32 = 1, H5STITCH_FLOAT64 = 2, H5STITCH_INT32 = 3, H5STITCH_INT64 = 4

    type, public :: h5stitch_set
        private
        type(c_ptr) :: handle = c_null_ptr
    end type

    ! Strings as C wants them. It must be a target, and outlive the call.
    type :: c_strings
        character(kind=c_char), allocatable :: letters(:, :)
        type(c_ptr), allocatable :: pointers(:)
    end type

    ! status = h5stitch_read(set, dataset, values [, start] [, count] [, step])
    ! `values` has any rank, and just as many elements as are selected. The lists have one integer for every axis.
    interface h5stitch_read
        module procedure read_float32, read_float64, read_int32, read_int64
    end interface

    ! status = h5stitch_attribute(set, object, name, values)
    interface h5stitch_attribute
        module procedure attribute_float32, attribute_float64, attribute_int32, attribute_int64
    end interface

    interface
        integer(c_int) function c_merge(inputs, count, output, options) bind(c, name="h5stitch_merge")
            import
            type(c_ptr), intent(in) :: inputs(*)
            integer(c_size_t), value :: count
            character(kind=c_char), intent(in), optional :: output(*), options(*)
        end function

        integer(c_int) function c_merge_mpi(comm, inputs, count, output, options) bind(c, name="h5stitch_merge_mpi_f")
            import
            integer(c_int), value :: comm
            type(c_ptr), intent(in) :: inputs(*)
            integer(c_size_t), value :: count
            character(kind=c_char), intent(in), optional :: output(*), options(*)
        end function

        integer(c_int) function c_verify(merged, inputs, count, options) bind(c, name="h5stitch_verify")
            import
            character(kind=c_char), intent(in) :: merged(*), options(*)
            type(c_ptr), intent(in) :: inputs(*)
            integer(c_size_t), value :: count
        end function

        integer(c_int) function c_verify_all(inputs, count, options) bind(c, name="h5stitch_verify_all")
            import
            type(c_ptr), intent(in) :: inputs(*)
            integer(c_size_t), value :: count
            character(kind=c_char), intent(in) :: options(*)
        end function

        integer(c_int) function c_restore(inputs, count, options) bind(c, name="h5stitch_restore")
            import
            type(c_ptr), intent(in) :: inputs(*)
            integer(c_size_t), value :: count
            character(kind=c_char), intent(in) :: options(*)
        end function

        integer(c_int) function c_split(inputs, count, options) bind(c, name="h5stitch_split")
            import
            type(c_ptr), intent(in) :: inputs(*)
            integer(c_size_t), value :: count
            character(kind=c_char), intent(in) :: options(*)
        end function

        integer(c_int) function c_inspect(inputs, count, options) bind(c, name="h5stitch_inspect")
            import
            type(c_ptr), intent(in) :: inputs(*)
            integer(c_size_t), value :: count
            character(kind=c_char), intent(in) :: options(*)
        end function

        integer(c_int) function c_open(inputs, count, options, set) bind(c, name="h5stitch_open")
            import
            type(c_ptr), intent(in) :: inputs(*)
            integer(c_size_t), value :: count
            character(kind=c_char), intent(in) :: options(*)
            type(c_ptr), intent(out) :: set
        end function

        subroutine c_close(set) bind(c, name="h5stitch_close")
            import
            type(c_ptr), value :: set
        end subroutine

        integer(c_int) function c_shape(set, dataset, axes, shape) bind(c, name="h5stitch_shape")
            import
            type(c_ptr), value :: set
            character(kind=c_char), intent(in) :: dataset(*)
            integer(c_size_t), intent(inout) :: axes
            integer(c_int64_t), intent(out) :: shape(*)
        end function

        integer(c_int) function c_read(set, dataset, axes, start, count, step, type, buffer, length) &
                bind(c, name="h5stitch_read")
            import
            type(c_ptr), value :: set, buffer
            character(kind=c_char), intent(in) :: dataset(*)
            integer(c_size_t), value :: axes, length
            integer(c_int64_t), intent(in), optional :: start(*), count(*), step(*)
            integer(c_int), value :: type
        end function

        integer(c_int) function c_attribute(set, object, name, type, buffer, length) bind(c, name="h5stitch_attribute")
            import
            type(c_ptr), value :: set, buffer
            character(kind=c_char), intent(in) :: object(*), name(*)
            integer(c_int), value :: type
            integer(c_size_t), value :: length
        end function

        type(c_ptr) function c_message() bind(c, name="h5stitch_message")
            import
        end function

        type(c_ptr) function c_report() bind(c, name="h5stitch_report")
            import
        end function

        type(c_ptr) function c_passed_over() bind(c, name="h5stitch_passed_over")
            import
        end function

        integer(c_int) function c_refuse(message) bind(c, name="h5stitch_refuse")
            import
            character(kind=c_char), intent(in) :: message(*)
        end function

        integer(c_size_t) function c_length(text) bind(c, name="strlen")
            import
            type(c_ptr), value :: text
        end function
    end interface

contains

    ! Without `output`, every set among the inputs is merged.
    integer function h5stitch_merge(inputs, output, options) result(status)
        character(*), intent(in) :: inputs(:)
        character(*), intent(in), optional :: output, options
        type(c_strings), target :: list
        call fill(list, inputs)
        if (present(output)) then
            status = c_merge(list%pointers, size(inputs, kind=c_size_t), to_c(output), to_c(options))
        else
            status = c_merge(list%pointers, size(inputs, kind=c_size_t), options=to_c(options))
        end if
    end function

    ! `comm` is an integer handle. With mpi_f08, pass comm%mpi_val.
    integer function h5stitch_merge_mpi(comm, inputs, output, options) result(status)
        integer, intent(in) :: comm
        character(*), intent(in) :: inputs(:)
        character(*), intent(in), optional :: output, options
        type(c_strings), target :: list
        call fill(list, inputs)
        if (present(output)) then
            status = c_merge_mpi(int(comm, c_int), list%pointers, size(inputs, kind=c_size_t), to_c(output), to_c(options))
        else
            status = c_merge_mpi(int(comm, c_int), list%pointers, size(inputs, kind=c_size_t), options=to_c(options))
        end if
    end function

    integer function h5stitch_verify(merged, inputs, options) result(status)
        character(*), intent(in) :: merged, inputs(:)
        character(*), intent(in), optional :: options
        type(c_strings), target :: list
        call fill(list, inputs)
        status = c_verify(to_c(merged), list%pointers, size(inputs, kind=c_size_t), to_c(options))
    end function

    integer function h5stitch_verify_all(inputs, options) result(status)
        character(*), intent(in) :: inputs(:)
        character(*), intent(in), optional :: options
        type(c_strings), target :: list
        call fill(list, inputs)
        status = c_verify_all(list%pointers, size(inputs, kind=c_size_t), to_c(options))
    end function

    integer function h5stitch_restore(inputs, options) result(status)
        character(*), intent(in) :: inputs(:)
        character(*), intent(in), optional :: options
        type(c_strings), target :: list
        call fill(list, inputs)
        status = c_restore(list%pointers, size(inputs, kind=c_size_t), to_c(options))
    end function

    integer function h5stitch_split(inputs, options) result(status)
        character(*), intent(in) :: inputs(:)
        character(*), intent(in), optional :: options
        type(c_strings), target :: list
        call fill(list, inputs)
        status = c_split(list%pointers, size(inputs, kind=c_size_t), to_c(options))
    end function

    integer function h5stitch_inspect(inputs, options) result(status)
        character(*), intent(in) :: inputs(:)
        character(*), intent(in), optional :: options
        type(c_strings), target :: list
        call fill(list, inputs)
        status = c_inspect(list%pointers, size(inputs, kind=c_size_t), to_c(options))
    end function

    integer function h5stitch_open(inputs, set, options) result(status)
        character(*), intent(in) :: inputs(:)
        type(h5stitch_set), intent(out) :: set
        character(*), intent(in), optional :: options
        type(c_strings), target :: list
        call fill(list, inputs)
        status = c_open(list%pointers, size(inputs, kind=c_size_t), to_c(options), set%handle)
    end function

    subroutine h5stitch_close(set)
        type(h5stitch_set), intent(inout) :: set
        call c_close(set%handle)
        set%handle = c_null_ptr
    end subroutine

    integer function h5stitch_shape(set, dataset, shape) result(status)
        type(h5stitch_set), intent(in) :: set
        character(*), intent(in) :: dataset
        integer(c_int64_t), allocatable, intent(out) :: shape(:)
        integer(c_int64_t) :: lengths(H5STITCH_MAX_AXES)
        integer(c_size_t) :: axes
        axes = 0
        status = c_shape(set%handle, to_c(dataset), axes, lengths)
        shape = lengths(axes:1:-1)
    end function

    function h5stitch_message() result(text)
        character(:), allocatable :: text
        text = from_c(c_message())
    end function

    function h5stitch_report() result(text)
        character(:), allocatable :: text
        text = from_c(c_report())
    end function

    function h5stitch_passed_over() result(text)
        character(:), allocatable :: text
        text = from_c(c_passed_over())
    end function

    integer function read_float32(set, dataset, values, start, count, step) result(status)
        type(h5stitch_set), intent(in) :: set
        character(*), intent(in) :: dataset
        real(c_float), intent(out), contiguous :: values(..)
        class(*), intent(in), optional :: start(:), count(:), step(:)
        status = read_any(set, dataset, H5STITCH_FLOAT32, values, start, count, step)
    end function

    integer function read_float64(set, dataset, values, start, count, step) result(status)
        type(h5stitch_set), intent(in) :: set
        character(*), intent(in) :: dataset
        real(c_double), intent(out), contiguous :: values(..)
        class(*), intent(in), optional :: start(:), count(:), step(:)
        status = read_any(set, dataset, H5STITCH_FLOAT64, values, start, count, step)
    end function

    integer function read_int32(set, dataset, values, start, count, step) result(status)
        type(h5stitch_set), intent(in) :: set
        character(*), intent(in) :: dataset
        integer(c_int32_t), intent(out), contiguous :: values(..)
        class(*), intent(in), optional :: start(:), count(:), step(:)
        status = read_any(set, dataset, H5STITCH_INT32, values, start, count, step)
    end function

    integer function read_int64(set, dataset, values, start, count, step) result(status)
        type(h5stitch_set), intent(in) :: set
        character(*), intent(in) :: dataset
        integer(c_int64_t), intent(out), contiguous :: values(..)
        class(*), intent(in), optional :: start(:), count(:), step(:)
        status = read_any(set, dataset, H5STITCH_INT64, values, start, count, step)
    end function

    integer function attribute_float32(set, object, name, values) result(status)
        type(h5stitch_set), intent(in) :: set
        character(*), intent(in) :: object, name
        real(c_float), intent(out), contiguous :: values(..)
        status = attribute_any(set, object, name, H5STITCH_FLOAT32, values)
    end function

    integer function attribute_float64(set, object, name, values) result(status)
        type(h5stitch_set), intent(in) :: set
        character(*), intent(in) :: object, name
        real(c_double), intent(out), contiguous :: values(..)
        status = attribute_any(set, object, name, H5STITCH_FLOAT64, values)
    end function

    integer function attribute_int32(set, object, name, values) result(status)
        type(h5stitch_set), intent(in) :: set
        character(*), intent(in) :: object, name
        integer(c_int32_t), intent(out), contiguous :: values(..)
        status = attribute_any(set, object, name, H5STITCH_INT32, values)
    end function

    integer function attribute_int64(set, object, name, values) result(status)
        type(h5stitch_set), intent(in) :: set
        character(*), intent(in) :: object, name
        integer(c_int64_t), intent(out), contiguous :: values(..)
        status = attribute_any(set, object, name, H5STITCH_INT64, values)
    end function

    integer function read_any(set, dataset, type, values, start, count, step) result(status)
        type(h5stitch_set), intent(in) :: set
        character(*), intent(in) :: dataset
        integer(c_int), intent(in) :: type
        type(*), intent(inout), contiguous, target :: values(..)
        class(*), intent(in), optional :: start(:), count(:), step(:)
        integer(c_int64_t), allocatable :: shape(:), starts(:), counts(:), steps(:)
        status = h5stitch_shape(set, dataset, shape)
        if (status == H5STITCH_OK) call reverse(start, size(shape), 1, starts, status)
        if (status == H5STITCH_OK) call reverse(count, size(shape), 0, counts, status)
        if (status == H5STITCH_OK) call reverse(step, size(shape), 1, steps, status)
        if (status /= H5STITCH_OK) return
        if (allocated(starts)) starts = starts - 1
        ! A list that is not allocated is absent, which C sees as NULL.
        status = c_read(set%handle, to_c(dataset), size(shape, kind=c_size_t), starts, counts, steps, type, &
                        address(values), size(values, kind=c_size_t))
    end function

    integer function attribute_any(set, object, name, type, values) result(status)
        type(h5stitch_set), intent(in) :: set
        character(*), intent(in) :: object, name
        integer(c_int), intent(in) :: type
        type(*), intent(inout), contiguous, target :: values(..)
        status = c_attribute(set%handle, to_c(object), to_c(name), type, address(values), size(values, kind=c_size_t))
    end function

    type(c_ptr) function address(values)
        type(*), intent(in), contiguous, target :: values(..)
        address = c_null_ptr
        if (size(values, kind=c_size_t) > 0) address = c_loc(values)
    end function

    ! Puts a list of integers of either width in C's order of axes.
    subroutine reverse(given, axes, least, reversed, status)
        class(*), intent(in), optional :: given(:)
        integer, intent(in) :: axes, least
        integer(c_int64_t), allocatable, intent(out) :: reversed(:)
        integer, intent(inout) :: status
        if (.not. present(given)) return
        select type (given)
        type is (integer(c_int32_t))
            reversed = given(size(given):1:-1)
        type is (integer(c_int64_t))
            reversed = given(size(given):1:-1)
        end select
        if (allocated(reversed)) then
            if (size(reversed) == axes .and. all(reversed >= least)) return
        end if
        status = c_refuse(to_c("start, count and step need one integer for every axis, and indices start at 1"))
    end subroutine

    subroutine fill(list, strings)
        type(c_strings), intent(out), target :: list
        character(*), intent(in) :: strings(:)
        integer :: i
        allocate (list%letters(len(strings) + 1, size(strings)), list%pointers(size(strings)))
        do i = 1, size(strings)
            list%letters(:len_trim(strings(i)) + 1, i) = transfer(to_c(strings(i)), list%letters)
            list%pointers(i) = c_loc(list%letters(1, i))
        end do
    end subroutine

    function to_c(text) result(terminated)
        character(*), intent(in), optional :: text
        character(:, kind=c_char), allocatable :: terminated
        terminated = c_null_char
        if (present(text)) terminated = trim(text) // c_null_char
    end function

    function from_c(pointer) result(text)
        type(c_ptr), intent(in) :: pointer
        character(:), allocatable :: text
        character(kind=c_char), pointer :: letters(:)
        call c_f_pointer(pointer, letters, [c_length(pointer)])
        allocate (character(size(letters)) :: text)
        if (size(letters) > 0) text = transfer(letters, text)
    end function
end module
