//! Parses the command line, calls the library and picks an exit code. The Python package builds this module too.

mod args;
mod console;
mod doctor;
mod launch;
mod process;

use std::ffi::OsString;

use args::{Arguments, Command, Merge, Verify};
use clap::Parser;
use console::Console;
use launch::Launch;

/// `program` is the command that starts this program again, for scan helpers.
pub fn run(arguments: impl IntoIterator<Item = OsString>, program: Vec<OsString>) -> u8 {
    let arguments = Arguments::parse_from(arguments);
    if let Command::ScanHelper = arguments.command {
        return h5stitch::serve_scans().is_err().into();
    }
    dispatch(&arguments, program).unwrap_or_else(|error| {
        console::log(format_args!("error: {error:#}"));
        1
    })
}

fn dispatch(arguments: &Arguments, mut helper: Vec<OsString>) -> anyhow::Result<u8> {
    let interruption = process::prepare()?;
    let launch = match Launch::start(&arguments.launch) {
        Ok(launch) => launch,
        Err(error) => return Ok(Console::new(arguments.reporting, interruption, true).conclude(Err(error))),
    };
    let console = Console::new(arguments.reporting, interruption, launch.speaks());
    if !helper.is_empty() {
        helper.push("scan-helper".into());
    }
    let code = match &arguments.command {
        Command::Merge(merge @ Merge { inputs, output: Some(output), .. }) => {
            console.conclude(console.single(output, launch.merge(inputs, output, &merge.options(helper), &console)))
        }
        Command::Merge(merge) => console.conclude(launch.merge_all(&merge.inputs, &merge.options(helper), &console)),
        Command::Verify(verify @ Verify { merged, inputs, .. }) => {
            console.conclude(console.single(merged, launch.verify(merged, inputs, &verify.options(helper), &console)))
        }
        Command::Doctor(doctor) => console.present("doctor", doctor.run(&launch)),
        Command::ScanHelper => unreachable!("it is served before the set-up"),
    };
    Ok(launch.finish(code))
}
