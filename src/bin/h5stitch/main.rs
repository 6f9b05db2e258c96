//! The `h5stitch` command.

mod cli;

fn main() -> std::process::ExitCode {
    cli::run(std::env::args_os(), std::env::current_exe().into_iter().map(Into::into).collect()).into()
}
