//! `h5stitch doctor`.

use std::path::PathBuf;

use crate::doctor::{Diagnosis, Finding, Probes, Verdict};
use crate::{Progress, Size, printable};

use super::launch::{Launch, shared_or_alone};

#[derive(clap::Args)]
pub struct Doctor {
    /// The folder to try out, with hidden files that are removed again
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// How much to write to measure the speed, over all ranks [default: 128MiB]
    #[arg(long)]
    size: Option<Size>,
}

impl Doctor {
    /// The findings as text for a person, and as JSON.
    pub fn run(&self, launch: &Launch, progress: &dyn Progress) -> crate::Result<(String, serde_json::Value)> {
        let mut probes = Probes::default();
        probes.size = self.size.unwrap_or(probes.size);
        probes.timeout = launch.timeout.unwrap_or(probes.timeout);
        let diagnosis = shared_or_alone!(launch.examine or crate::doctor::examine, &self.folder, probes, progress)?;
        Ok((describe(&diagnosis), serde_json::json!(diagnosis)))
    }
}

fn describe(diagnosis: &Diagnosis) -> String {
    let Diagnosis { folder, ranks, hosts, .. } = diagnosis;
    let mut lines = vec![match (ranks, hosts) {
        (1, _) => folder.display().to_string(),
        (_, 1) => format!("{}, from {ranks} ranks on one host", folder.display()),
        _ => format!("{}, from {ranks} ranks on {hosts} hosts", folder.display()),
    }];
    let mut row = |name: &str, value: String| lines.push(format!("  {name:<18}{value}"));
    for mount in &diagnosis.mounts {
        row("file system", format!("{}, {} on {}", mount.kind, mount.source, mount.point));
        row("mount options", mount.options.join(","));
    }
    for finding in &diagnosis.findings {
        let name = crate::base::words::variant(finding.probe);
        row(&name, outcome(finding, *ranks > 1));
    }
    lines.extend(["".into(), "Advice".into()]);
    lines.extend(diagnosis.advice.iter().map(|advice| format!("  - {advice}")));
    lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
}

fn outcome(finding: &Finding, names_rank: bool) -> String {
    let Finding { seconds, rank, host, .. } = finding;
    let place = if names_rank { format!(" on rank {rank} ({host})") } else { String::new() };
    let speed = finding.bytes_per_second.map_or(String::new(), |speed| format!(", {}/s", Size(speed as u64)));
    match finding.status {
        Verdict::Ok => format!("ok, {:.2} ms{speed}", seconds * 1e3),
        Verdict::Failed => format!("FAILED{place}: {}", finding.error.as_deref().unwrap_or_default()),
        Verdict::Hung => format!("HUNG{place}: no answer after {seconds:.1} s"),
    }
}
