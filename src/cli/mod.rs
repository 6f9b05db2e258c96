//! Parses the command line, calls the library and picks an exit code. The binary and the Python package both run it.

mod args;
mod console;
mod doctor;
mod launch;
mod lines;
mod manual;
mod process;
mod restore;
mod split;

use std::ffi::OsString;
use std::path::Path;

use crate::Error;
use crate::inspect::Inspection;
use args::{Arguments, Command, Inspect, Merge, Reporting, Verify};
use clap::Parser;
use console::Console;
use launch::{Launch, Voice, shared_or_alone};

/// `program` is the command that starts this program again, for scan helpers.
pub fn run(arguments: impl IntoIterator<Item = OsString>, program: Vec<OsString>) -> u8 {
    let words: Vec<OsString> = arguments.into_iter().collect();
    let arguments = match Arguments::try_parse_from(&words) {
        Ok(arguments) => arguments,
        // A launcher would end the first copy, before it has printed, if another failed.
        Err(_) if !launch::is_first() => return 0,
        Err(error) if error.kind() == clap::error::ErrorKind::DisplayVersion => {
            return console::print(manual::version(), 0);
        }
        Err(error) => return console::explain_usage(error, Reporting::guess(&words)),
    };
    match arguments.command {
        Command::ScanHelper => crate::serve_scans().is_err().into(),
        Command::Completions { shell } => console::print(manual::completions(shell), 0),
        Command::Man => console::print(manual::page(), 0),
        _ => dispatch(&arguments, program),
    }
}

fn dispatch(arguments: &Arguments, mut helper: Vec<OsString>) -> u8 {
    let prepared = process::prepare().map_err(|cause| Error::internal(format_args!("cannot handle signals: {cause}")));
    let interruption = prepared.clone().unwrap_or_default();
    let started = match prepared.and_then(|_| Launch::start(&arguments.launch)) {
        Ok(launch) => launch,
        Err(error) => return Console::new(arguments.reporting, interruption, Voice::default()).conclude(Err(error)),
    };
    let (launch, console) = (&started, &Console::new(arguments.reporting, interruption, started.voice.clone()));
    if !helper.is_empty() {
        helper.push("scan-helper".into());
    }
    let code = match &arguments.command {
        Command::Merge(merge @ Merge { inputs, output, .. }) => {
            let options = &merge.options(helper);
            console.conclude(match output {
                Some(output) => console
                    .single(output, shared_or_alone!(launch.merge or crate::merge, inputs, output, options, console)),
                None => shared_or_alone!(launch.merge_all or crate::merge_all, inputs, options, console),
            })
        }
        Command::Verify(verify @ Verify { inputs, .. }) => {
            let options = &verify.options(helper);
            console.conclude(match verify.merged_file_and_parts() {
                Some((merged, parts)) => console
                    .single(merged, shared_or_alone!(launch.verify or crate::verify, merged, parts, options, console)),
                None => shared_or_alone!(launch.verify_all or crate::verify_all, inputs, options, console),
            })
        }
        Command::Inspect(inspect @ Inspect { inputs, svg, .. }) if launch.voice.speaks() => {
            match crate::inspect(inputs, &inspect.options(helper), console) {
                Ok(sets) => console.show(&sets, svg.as_ref().and_then(|file| draw(&sets, file).err())),
                Err(error) => console.conclude(Err(error)),
            }
        }
        Command::Restore(restore) if launch.voice.speaks() => {
            console.conclude(crate::restore(&restore.inputs, &restore.options(), console))
        }
        Command::Split(split) if launch.voice.speaks() => {
            console.conclude(crate::split(&split.inputs, &split.options(helper), console))
        }
        Command::Doctor(doctor) => console.present("doctor", doctor.run(launch, console)),
        _ => 0,
    };
    started.finish(code)
}

fn draw(sets: &[Inspection], file: &Path) -> crate::Result<()> {
    std::fs::write(file, crate::inspect::svg(sets)).map_err(|cause| Error::unwritable(file, cause))
}
