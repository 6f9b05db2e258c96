//! Parses the command line, calls the library and picks an exit code. The binary and the Python package both run it.

mod args;
mod console;
mod doctor;
mod launch;
mod lines;
mod manual;
mod process;

use std::ffi::OsString;
use std::path::Path;

use crate::inspect::Inspection;
use crate::{Error, ErrorKind};
use args::{Arguments, Command, Inspect, Merge, Reporting, Verify};
use clap::Parser;
use console::Console;
use launch::{Launch, Voice};
use process::Interruption;

/// `program` is the command that starts this program again, for scan helpers.
pub fn run(arguments: impl IntoIterator<Item = OsString>, program: Vec<OsString>) -> u8 {
    let words: Vec<OsString> = arguments.into_iter().collect();
    let arguments = match Arguments::try_parse_from(&words) {
        Ok(arguments) => arguments,
        // A launcher would end the first copy, before it has printed, if another failed.
        Err(_) if !launch::is_first() => return 0,
        Err(error) => return console::explain_usage(error, Reporting::guess(&words)),
    };
    match arguments.command {
        Command::ScanHelper => crate::serve_scans().is_err().into(),
        Command::Completions { shell } => console::print(manual::completions(shell), 0),
        Command::Man => console::print(manual::page(), 0),
        _ => dispatch(&arguments, program).unwrap_or_else(|error| {
            let console = Console::new(arguments.reporting, Interruption::default(), Voice::default());
            console.conclude(Err(error))
        }),
    }
}

fn dispatch(arguments: &Arguments, mut helper: Vec<OsString>) -> crate::Result<u8> {
    let interruption = process::prepare()
        .map_err(|cause| Error::new(ErrorKind::Internal, format_args!("cannot handle signals: {cause}")))?;
    let launch = match Launch::start(&arguments.launch) {
        Ok(launch) => launch,
        Err(error) => return Ok(Console::new(arguments.reporting, interruption, Voice::default()).conclude(Err(error))),
    };
    let console = Console::new(arguments.reporting, interruption, launch.voice());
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
        Command::Inspect(inspect @ Inspect { inputs, svg, .. }) if launch.voice().speaks() => {
            match crate::inspect(inputs, &inspect.options(helper), &console) {
                Ok(sets) => console.show(&sets, svg.as_ref().and_then(|file| draw(&sets, file).err())),
                Err(error) => console.conclude(Err(error)),
            }
        }
        Command::Doctor(doctor) => console.present("doctor", doctor.run(&launch, &console)),
        _ => 0,
    };
    Ok(launch.finish(code))
}

fn draw(sets: &[Inspection], file: &Path) -> crate::Result<()> {
    std::fs::write(file, crate::inspect::svg(sets)).map_err(|cause| Error::unwritable(file, cause))
}
