//! The `h5stitch` command.

mod args;
mod console;
mod process;

use std::process::ExitCode;

use args::{Command, Merge, Verify};
use clap::Parser;
use console::Console;
use h5stitch::Outcome;

fn main() -> ExitCode {
    let arguments = args::Arguments::parse();
    if let Command::ScanHelper = arguments.command {
        return if h5stitch::serve_scans().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    }
    match run(arguments) {
        Ok(code) => ExitCode::from(code),
        Err(error) => {
            console::log(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: args::Arguments) -> anyhow::Result<u8> {
    let console = Console::new(arguments.reporting, process::prepare()?);
    let alone = |output: &std::path::Path, result| console.single(output, result);
    let outcomes: h5stitch::Result<Vec<Outcome>> = match &arguments.command {
        Command::Merge(merge @ Merge { inputs, output: Some(output), .. }) => {
            alone(output, h5stitch::merge(inputs, output, &merge.options(), &console))
        }
        Command::Merge(merge) => h5stitch::merge_all(&merge.inputs, &merge.options(), &console),
        Command::Verify(verify @ Verify { merged, inputs, .. }) => {
            alone(merged, h5stitch::verify(merged, inputs, &verify.options(), &console))
        }
        Command::ScanHelper => unreachable!("it is served before the set-up"),
    };
    Ok(console.conclude(outcomes))
}
