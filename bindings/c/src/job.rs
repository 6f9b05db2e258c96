//! Merging with the ranks of the caller's MPI job.

use std::ffi::{c_char, c_int};

use crate::status::usage;

/// As `h5stitch_merge`, shared among the ranks of a communicator. It is collective: all ranks pass the same arguments
/// and get the same result. MPI must be initialised, and is called from this thread only.
///
/// `communicator` is a Fortran handle, so that this header needs no mpi.h; C calls `h5stitch_merge_mpi`. The option
/// `timeout` gives the seconds after which a silent rank counts as stuck. After `H5STITCH_INTERNAL`, call MPI_Abort,
/// since MPI_Finalize may wait for that rank. A library built without the `mpi` feature returns `H5STITCH_USAGE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn h5stitch_merge_mpi_f(
    communicator: c_int,
    inputs: *const *const c_char,
    count: usize,
    output: *const c_char,
    options: *const c_char,
) -> c_int {
    #[cfg(feature = "mpi")]
    {
        use crate::arguments::{Call, path};
        use crate::status::{conclude_all, conclude_watched};

        // SAFETY: the header requires `count` strings at `inputs`, and a string or NULL for `options`.
        let start = || start(communicator, unsafe { Call::new(inputs, count, options) }?);
        if output.is_null() {
            return conclude_all(|progress| {
                start().and_then(|(mut job, inputs, options)| job.merge_all(inputs, &options, progress))
            });
        }
        conclude_watched(|progress| {
            let (mut job, inputs, options) = start()?;
            // SAFETY: the header requires a string for `output`.
            job.merge(inputs, unsafe { path(output, "output") }?, &options, progress)
        })
    }
    #[cfg(not(feature = "mpi"))]
    {
        let _ = (communicator, inputs, count, output, options);
        crate::status::conclude::<()>(|| Err(usage("this libh5stitch has no MPI; build it with --features mpi")))
    }
}

#[cfg(feature = "mpi")]
fn start(
    communicator: c_int,
    mut call: crate::arguments::Call<'_>,
) -> h5stitch::Result<(h5stitch::mpi::Job, Vec<&std::path::Path>, h5stitch::Options)> {
    use h5stitch::mpi::{DEFAULT_TIMEOUT, Job, rsmpi};

    let timeout = call.named.remove("timeout").map_or(Ok(DEFAULT_TIMEOUT), |seconds| {
        let timeout = seconds.as_f64().and_then(|seconds| std::time::Duration::try_from_secs_f64(seconds).ok());
        timeout.filter(|timeout| !timeout.is_zero()).ok_or_else(|| usage("timeout is a positive number of seconds"))
    })?;
    let options = h5stitch::Options::from_named(call.named)?;
    // Converting a handle would end the process.
    if !rsmpi::environment::is_initialized() || rsmpi::environment::is_finalized() {
        return Err(usage("MPI is not initialised, or is already finalised"));
    }
    // SAFETY: MPI is running, as just checked, and the header requires the handle of a communicator.
    let mut job = unsafe { Job::from_raw(rsmpi::ffi::RSMPI_Comm_f2c(communicator)) }?;
    job.timeout = timeout;
    Ok((job, call.inputs, options))
}
