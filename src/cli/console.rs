//! The progress bar and the log on standard error, and the JSON document on standard output.

use std::fmt::Display;
use std::io::Write as _;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Instant;

use crate::base::HashMap;
use crate::base::workers::lock;
use crate::inspect::Inspection;
use crate::{Error, ErrorKind, Outcome, Progress, Report, Status, printable};
use clap::error::{ContextKind, ContextValue};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};

use super::args::Reporting;
use super::launch::Voice;
use super::lines;
use super::process::Interruption;

const JSON_FORMAT: u32 = 1;
const BAR: &str = "{msg}{wide_bar} {binary_bytes} of {binary_total_bytes}, {binary_bytes_per_sec}, {eta} left";

pub struct Console {
    reporting: Reporting,
    interruption: Interruption,
    /// Silent on all MPI ranks but one.
    voice: Voice,
    /// Draws itself only on a terminal.
    bar: ProgressBar,
    tally: Mutex<Tally>,
    passed_over: Mutex<Vec<PathBuf>>,
    /// By the output, how many notes and warnings of its report have been printed.
    told: Mutex<HashMap<PathBuf, (usize, usize)>>,
    started: Instant,
}

/// The sets of a run so far.
#[derive(Default)]
struct Tally {
    found: u64,
    finished: u64,
    /// Those that ended without any work.
    without_work: u64,
    planned: u64,
    planned_bytes: u64,
}

/// A closed standard error is no reason to stop a merge.
pub fn log(line: impl Display) {
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// Prints the library's debug log on standard error.
struct DebugLog;

impl ::log::Log for DebugLog {
    fn enabled(&self, _: &::log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &::log::Record) {
        log(format_args!("debug: {}", printable(&record.args().to_string())));
    }

    fn flush(&self) {}
}

/// Writes to standard output. Returns `code`, unless that would call a lost document a success.
pub fn print(bytes: impl AsRef<[u8]>, code: u8) -> u8 {
    let mut out = std::io::stdout().lock();
    match out.write_all(bytes.as_ref()).and_then(|()| out.flush()) {
        Err(cause) if cause.kind() != std::io::ErrorKind::BrokenPipe => {
            log(format_args!("error: cannot write to standard output: {cause}"));
            code.max(ErrorKind::Output.exit_code())
        }
        _ => code,
    }
}

fn print_document<'a>(code: u8, error: Option<&Error>, fields: impl IntoIterator<Item = (&'a str, Value)>) -> u8 {
    let version = env!("CARGO_PKG_VERSION");
    let mut document = json!({"format": JSON_FORMAT, "version": version, "exit_code": code, "error": error, "sets": [], "passed_over": []});
    fields.into_iter().for_each(|(key, value)| document[key] = value);
    print(format!("{document}\n"), code)
}

/// Prints the help, the version or what is wrong with the command line, and returns the exit code.
pub fn explain_usage(mut error: clap::Error, reporting: Reporting) -> u8 {
    let quoted = error.context().filter_map(|(kind, value)| match value {
        ContextValue::String(text) if text.contains(char::is_control) => {
            Some((kind, ContextValue::String(printable(text))))
        }
        _ => None,
    });
    for (kind, value) in quoted.collect::<Vec<_>>() {
        error.insert(kind, value);
        // The tip repeats the word as it was typed.
        error.remove(ContextKind::Suggested);
    }
    let _ = error.print();
    let code = if error.use_stderr() { ErrorKind::Usage.exit_code() } else { 0 };
    if !reporting.json || code == 0 {
        return print("", code);
    }
    let text = error.to_string();
    let cause = text.trim_start_matches("error:").lines().take_while(|line| !line.is_empty()).map(str::trim);
    print_document(code, Some(&Error::new(ErrorKind::Usage, cause.collect::<Vec<_>>().join(" "))), [])
}

fn interrupted() -> Error {
    Error::new(ErrorKind::Cancelled, "interrupted; run the command again to finish")
}

impl Console {
    pub fn new(reporting: Reporting, interruption: Interruption, voice: Voice) -> Self {
        let is_debugging = reporting.verbose > 1 && voice.speaks() && ::log::set_logger(&DebugLog).is_ok();
        if is_debugging {
            ::log::set_max_level(::log::LevelFilter::Debug);
        }
        let bar = if reporting.quiet || is_debugging || !voice.speaks() {
            ProgressBar::hidden()
        } else {
            ProgressBar::new(0)
        };
        bar.set_style(ProgressStyle::with_template(BAR).unwrap_or_else(|_| unreachable!("the template is valid")));
        let (last_voice, last_bar) = (voice.clone(), bar.clone());
        interruption.if_cut_short(move |code| {
            last_bar.finish_and_clear();
            if last_voice.speaks() {
                log(format_args!("error: {}", interrupted()));
                reporting.json.then(|| print_document(code, Some(&interrupted()), []));
            }
        });
        let (tally, passed_over, told) = Default::default();
        Self { reporting, interruption, voice, bar, tally, passed_over, told, started: Instant::now() }
    }

    /// Reports a call about one set as a run of one.
    pub fn single(&self, output: &Path, result: crate::Result<Report>) -> crate::Result<Vec<Outcome>> {
        match result {
            Err(error) if error.kind() == ErrorKind::Usage => Err(error),
            result => {
                let outcome = Outcome { output: output.to_owned(), result };
                self.finished(&outcome);
                Ok(vec![outcome])
            }
        }
    }

    /// Returns the exit code: that of the first set that failed.
    pub fn conclude(&self, outcomes: crate::Result<Vec<Outcome>>) -> u8 {
        self.bar.finish_and_clear();
        let sets = outcomes.as_deref().unwrap_or_default();
        sets.iter().filter_map(|set| set.result.as_ref().ok()).for_each(|report| self.say_late_remarks(report));
        let failure = sets.iter().find_map(|set| set.result.as_ref().err());
        if outcomes.is_ok() && sets.len() != 1 && (!self.reporting.quiet || failure.is_some()) {
            self.say(lines::of_run(sets, self.started.elapsed().as_secs_f64()));
        }
        self.end(outcomes.as_ref().err(), failure, "sets", || sets.iter().map(Outcome::to_json).collect())
    }

    /// What concerns a whole time series is added to a report after its set has finished.
    fn say_late_remarks(&self, report: &Report) {
        let Some(&(notes, warnings)) = lock(&self.told).get(&report.output) else { return };
        report.warnings.iter().skip(warnings).for_each(|text| self.say(lines::of_warning(&report.output, text)));
        report.notes.iter().skip(notes).filter(|_| !self.reporting.quiet).for_each(|text| self.say(printable(text)));
    }

    /// Prints inspections. `error` is what failed after them.
    pub fn show(&self, sets: &[Inspection], mut error: Option<Error>) -> u8 {
        self.bar.finish_and_clear();
        if !self.reporting.json && !self.reporting.quiet && print(crate::inspect::text(sets), 0) != 0 {
            error.get_or_insert(Error::new(ErrorKind::Output, "the report is lost"));
        }
        // The report has the warnings, but -q prints no report.
        for set in sets.iter().filter(|_| self.reporting.quiet) {
            set.warnings.iter().for_each(|text| self.say(lines::of_warning(&set.output, text)));
        }
        let faults = || sets.iter().filter_map(|set| Some((&set.output, set.error.as_ref()?)));
        faults().for_each(|(output, fault)| self.say(lines::of_failure(output, fault)));
        self.end(error.as_ref(), faults().next().map(|(_, fault)| fault), "sets", || json!(sets))
    }

    /// Prints a command's findings, which go under `key` in JSON.
    pub fn present(&self, key: &str, findings: crate::Result<(String, Value)>) -> u8 {
        self.bar.finish_and_clear();
        match findings {
            Ok((text, _)) if !self.reporting.json && self.voice.speaks() => print(format!("{text}\n"), 0),
            Ok((_, value)) => self.end(None, None, key, || value),
            Err(error) => self.conclude(Err(error)),
        }
    }

    /// Prints the error of the whole call and the document. `failure` is that of a set, and is in the log already.
    fn end(&self, error: Option<&Error>, failure: Option<&Error>, key: &str, value: impl FnOnce() -> Value) -> u8 {
        self.interruption.ends_by_itself();
        let signal = self.interruption.exit_code().filter(|_| error.or(failure).is_some());
        let code = signal.or(error.or(failure).map(|error| error.kind().exit_code())).unwrap_or(0);
        let error = signal.map(|_| interrupted()).or(error.cloned());
        error.iter().for_each(|error| self.say(format_args!("error: {error}")));
        let durations = self.voice.durations();
        durations.iter().filter(|_| self.reporting.verbose > 0).for_each(|(text, _)| self.say(text));
        if !self.reporting.json || !self.voice.speaks() {
            return code;
        }
        let ranks = durations.map(|(_, value)| ("ranks", value));
        let passed_over = lock(&self.passed_over).iter().map(|file| file.to_string_lossy()).collect();
        print_document(code, error.as_ref(), [(key, value()), ("passed_over", passed_over)].into_iter().chain(ranks))
    }

    fn say(&self, line: impl Display) {
        if self.voice.speaks() {
            self.bar.suspend(|| log(line));
        }
    }

    /// The sets still to come are taken to be as large as those so far.
    fn count(&self, change: impl FnOnce(&mut Tally)) {
        let mut tally = lock(&self.tally);
        change(&mut tally);
        let Some(mean) = tally.planned_bytes.checked_div(tally.planned) else { return };
        let to_come = tally.found.saturating_sub(tally.planned + tally.without_work);
        self.bar.set_length(tally.planned_bytes.saturating_add(mean.saturating_mul(to_come)));
        if tally.found > 1 {
            self.bar.set_message(format!("{} of {} sets ", tally.finished, tally.found));
        }
    }
}

impl Progress for Console {
    fn found(&self, sets: usize) {
        self.count(|tally| tally.found = sets as u64);
    }

    fn passed_over(&self, files: &[PathBuf]) {
        if !files.is_empty() && !self.reporting.quiet {
            self.say(lines::of_passed_over(files));
        }
        lock(&self.passed_over).extend_from_slice(files);
    }

    fn planned(&self, bytes: u64) {
        self.count(|tally| {
            tally.planned += 1;
            tally.planned_bytes = tally.planned_bytes.saturating_add(bytes);
        });
    }

    fn advanced(&self, bytes: u64) {
        self.bar.inc(bytes);
    }

    fn finished(&self, outcome: &Outcome) {
        let took_work = outcome.result.as_ref().is_ok_and(|report| report.status == Status::Merged || report.verified);
        self.count(|tally| {
            tally.finished += 1;
            tally.without_work += u64::from(!took_work);
        });
        match &outcome.result {
            Ok(report) => {
                lock(&self.told).insert(report.output.clone(), (report.notes.len(), report.warnings.len()));
                lines::of_holes(report).into_iter().for_each(|warning| self.say(warning));
                report.warnings.iter().for_each(|text| self.say(lines::of_warning(&report.output, text)));
                // The warning has said all about a file that was not checked.
                if !self.reporting.quiet && report.status != Status::Unchecked {
                    self.say(lines::of_set(report, self.reporting.verbose > 0));
                    report.notes.iter().for_each(|text| self.say(format_args!("  {}", printable(text))));
                }
            }
            Err(error) if error.kind() == ErrorKind::Cancelled => {}
            Err(error) => self.say(lines::of_failure(&outcome.output, error)),
        }
    }

    fn is_cancelled(&self) -> bool {
        self.interruption.exit_code().is_some()
    }
}
