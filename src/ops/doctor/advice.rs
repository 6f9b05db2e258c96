//! Says what the findings mean for parallel HDF5, and for a merge.

use super::{Diagnosis, Mount, Probe, Verdict};

/// MPI-IO may lock around every write, so a lock that takes this long makes a run crawl.
const SLOW_LOCK: f64 = 0.1;

const WITHOUT_FCNTL: &str = "Ask the administrators to repair locking, or write one file per rank and merge them.";
const WITHOUT_FLOCK: &str = "Set HDF5_USE_FILE_LOCKING=FALSE for the programs that read and write here.";

pub fn give(diagnosis: &Diagnosis) -> Vec<String> {
    let mut advice = Vec::new();
    for finding in &diagnosis.findings {
        let is_slow = finding.seconds > SLOW_LOCK;
        let sentences: &[&str] = match (finding.probe, finding.status) {
            (Probe::Fcntl, Verdict::Hung) => {
                &["fcntl locks hang here. MPI-IO takes them, so parallel HDF5 will hang too.", WITHOUT_FCNTL]
            }
            (Probe::Fcntl, Verdict::Failed) => {
                &["fcntl locks fail here. MPI-IO takes them, so parallel HDF5 may abort or hang.", WITHOUT_FCNTL]
            }
            (Probe::Fcntl, Verdict::Ok) if is_slow => &[
                "fcntl locks are slow here. MPI-IO may take one for each write, which looks like a hang.",
                WITHOUT_FCNTL,
            ],
            (Probe::Flock, Verdict::Hung | Verdict::Failed) => {
                &["flock does not work here, and libhdf5 calls it whenever it opens a file.", WITHOUT_FLOCK]
            }
            (Probe::Flock, Verdict::Ok) if is_slow => {
                &["flock is slow here, and libhdf5 calls it whenever it opens a file.", WITHOUT_FLOCK]
            }
            (_, Verdict::Ok) => continue,
            (Probe::FcntlExcludes, _) => {
                &["One rank's fcntl lock does not keep the others out, so MPI-IO can lose data.", WITHOUT_FCNTL]
            }
            (Probe::FlockExcludes, _) => {
                &["One rank's flock does not keep the others out, so libhdf5 will not notice a second writer."]
            }
            (Probe::Remove, _) => &["Hidden files named .doctor.h5stitch-* may be left in the folder. Remove them."],
            (Probe::Write | Probe::Sync, Verdict::Hung) => &[
                "Writing is stalled or very slow, and a collective write waits for its slowest rank.",
                "Try a smaller --size or a longer --timeout to tell which.",
            ],
            (_, Verdict::Hung) => &["The file system does not answer, so any I/O here hangs. Tell the administrators."],
            (Probe::Lookup | Probe::Create | Probe::Write | Probe::Sync, _) => &[
                "The folder cannot be written. Check that it exists on every node, and its permissions, space and quota.",
            ],
            (Probe::Shared, _) => &["This path is not the same folder for all ranks. Choose one that all nodes share."],
            (Probe::AlignedWrites, _) => &["Ranks lose each other's writes even when these are far apart."],
            (Probe::UnalignedWrites, _) => &[
                "Ranks that write within the same page overwrite each other, so a shared file needs working locks or",
                "aligned writes.",
            ],
        };
        advice.push(sentences.join(" "));
    }
    advice.extend(diagnosis.mounts.iter().flat_map(about_mount).map(str::to_owned));
    let mut advice: Vec<String> = itertools::Itertools::unique(advice.into_iter()).collect();
    if advice.is_empty() {
        advice.push(
            "Nothing found here would make parallel I/O hang. If it does, check that every rank makes the same \
             collective calls, such as creating each dataset and attribute."
                .into(),
        );
    }
    advice.push(about_merging(diagnosis).into());
    if diagnosis.hosts == 1 {
        advice.push(
            "This ran on one host. To see what nodes see of each other, run the MPI build on two or more.".into(),
        );
    }
    advice
}

fn about_mount(mount: &Mount) -> impl Iterator<Item = &'static str> {
    let (is_nfs, is_lustre) = (matches!(&*mount.kind, "nfs" | "nfs4"), mount.kind == "lustre");
    let has_any = |options: &[&str]| options.iter().any(|option| mount.has(option));
    let notes = [
        (
            is_nfs,
            "This is NFS. MPI-IO takes fcntl locks around its writes there, so parallel HDF5 is slow, and hangs \
             whenever the lock service does. One file per rank, merged afterwards, avoids that.",
        ),
        (is_nfs && !mount.has("noac"), "It is mounted without noac, which ROMIO's MPI-IO needs for correct results."),
        (
            is_nfs && has_any(&["nolock", "local_lock=all", "local_lock=posix"])
                || is_lustre && mount.has("localflock"),
            "It is mounted so that fcntl locks hold only within a node. They seem to work, but MPI-IO can lose data.",
        ),
        (
            is_nfs && has_any(&["soft", "softerr"]),
            "It is mounted soft, so a slow server can make writes fail. Merge with --verify.",
        ),
        (
            is_lustre && !has_any(&["flock", "localflock"]),
            "This Lustre is mounted without flock, so locks fail. Ask for that mount option.",
        ),
        (
            matches!(&*mount.kind, "tmpfs" | "ramfs"),
            "This folder is in one node's memory. Nothing in it outlasts a restart.",
        ),
    ];
    notes.into_iter().filter_map(|(applies, note)| applies.then_some(note))
}

fn about_merging(diagnosis: &Diagnosis) -> &'static str {
    let works = |probe| diagnosis.findings.iter().any(|found| found.probe == probe && found.status == Verdict::Ok);
    match (works(Probe::Sync), diagnosis.ranks, works(Probe::AlignedWrites)) {
        (false, ..) => "h5stitch cannot merge into this folder as it is.",
        (true, 1, _) => "h5stitch can merge into this folder: it takes no locks.",
        (true, _, true) => {
            "h5stitch can merge into this folder with these ranks: it takes no locks, and aligns their writes."
        }
        (true, _, false) => "h5stitch can merge into this folder only from one process. Do not start it with mpirun.",
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    fn notes(kind: &str, options: &str) -> String {
        let table = format!("31 30 0:41 / /work rw - {kind} server:/work {options}");
        about_mount(&Mount::find(&table, Path::new("/work")).unwrap()).collect()
    }

    #[test]
    fn mount_options_that_endanger_parallel_writes_are_named() {
        let careless = notes("nfs", "vers=3,soft,nolock,local_lock=all");
        assert!(["This is NFS", "noac", "only within a node", "soft"].iter().all(|note| careless.contains(note)));
        assert!(!notes("nfs4", "hard,noac,local_lock=none").contains("mounted"));
        assert!(notes("lustre", "localflock").contains("only within a node"));
        assert!(notes("lustre", "noflock").contains("without flock"));
        assert_eq!(notes("lustre", "flock") + &notes("ext4", "noatime"), "");
    }
}
