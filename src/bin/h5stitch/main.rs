//! The `h5stitch` command.

fn main() -> std::process::ExitCode {
    h5stitch::cli::run(std::env::args_os(), std::env::current_exe().into_iter().map(Into::into).collect()).into()
}
