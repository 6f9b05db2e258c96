//! What no file can provoke: panics, and messages of chosen lengths. Each test starts itself again under mpirun.

use std::process::Command;
use std::time::Instant;

use super::wire::PIECE;
use super::*;
use crate::base::progress;

const IS_RANK: &str = "H5STITCH_TEST_RANK";

fn on_ranks(count: usize, test: impl FnOnce(&rsmpi::topology::SimpleCommunicator, &mut Job)) {
    if std::env::var_os(IS_RANK).is_some() {
        let (universe, _) = rsmpi::initialize_with_threading(rsmpi::Threading::Funneled).unwrap();
        let world = universe.world();
        let mut job = Job::new(&world).unwrap();
        job.timeout = Duration::from_secs(30);
        if std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| test(&world, &mut job))).is_err() {
            world.abort(1);
        }
        println!("passed on this rank");
        return;
    }
    let launcher = std::env::var("MPIRUN").unwrap_or("mpirun".into());
    let mut command = Command::new(launcher);
    command.args(["-n", &count.to_string()]).arg(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap(), "--include-ignored", "--nocapture"]);
    command.envs([IS_RANK, "OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"].map(|name| (name, "1")));
    command.envs([("OMPI_MCA_rmaps_base_oversubscribe", "1"), ("OMPI_MCA_btl", "self,vader"), ("OMPI_MCA_pml", "ob1")]);
    command.envs([("OMPI_MCA_oob_tcp_if_include", "lo"), ("UCX_TLS", "self,sm")]);
    let ran = command.env("MPIEXEC_TIMEOUT", "600").output().unwrap();
    let (out, err) = (String::from_utf8_lossy(&ran.stdout), String::from_utf8_lossy(&ran.stderr));
    assert!(ran.status.success() && out.matches("passed on this rank").count() == count, "{out}\n{err}");
}

/// Sends bytes from rank 1 to rank 0, and from there to all.
fn round_trip(job: &mut Job, length: usize) {
    let period: Vec<u8> = (0..=250).collect();
    let pattern = period.clone();
    let result = job.run(0, &(), move |_, team| {
        team.collect(Phase::Scan, || {
            if team.member() != 1 {
                return Ok(Vec::new());
            }
            let mut bytes = pattern.repeat(length / 251 + 1);
            bytes.truncate(length);
            Ok(vec![serde_bytes::ByteBuf::from(bytes)])
        })
    });
    let [bytes] = &result.unwrap()[..] else { panic!("one rank sends") };
    assert!(bytes.len() == length && bytes.chunks(251).all(|chunk| period.starts_with(chunk)), "{length} bytes");
}

#[test]
fn messages_arrive_whole_wherever_they_are_split() {
    // The envelope takes a few bytes, so one of these fills its last piece exactly.
    on_ranks(3, |_, job| {
        (PIECE - 9..PIECE - 4).chain([0, 3 * PIECE + 1]).for_each(|length| round_trip(job, length));
    });
}

#[test]
#[ignore = "takes some 9 GB of memory"]
fn a_message_may_exceed_two_gibibytes() {
    on_ranks(2, |_, job| round_trip(job, (2 << 30) + 12345));
}

#[test]
fn a_panic_in_a_phase_cuts_the_others_short_and_the_job_goes_on() {
    on_ranks(3, |_, job| {
        for culprit in 0..3 {
            let result = job.run(0, &(), move |progress, team| {
                team.agree(Phase::Copy, || {
                    assert!(team.member() != culprit, "a bug");
                    let started = Instant::now();
                    while started.elapsed() < Duration::from_secs(60) {
                        progress::check(progress)?;
                        std::thread::sleep(Duration::from_millis(1));
                    }
                    std::process::abort()
                })
            });
            let error = Result::<()>::unwrap_err(result);
            assert_eq!((error.kind(), error.message()), (ErrorKind::Internal, "h5stitch failed unexpectedly: a bug"));
        }
        assert!(job.run(0, &(), |progress, team| team.agree(Phase::Copy, || progress::check(progress))).is_ok());
    });
}

#[test]
fn a_panic_between_phases_breaks_the_job() {
    on_ranks(3, |world, job| {
        let result = job.run(0, &(), |_, team| {
            assert!(team.member() != 1, "a bug");
            team.agree(Phase::Copy, || Ok(()))
        });
        assert!(result.unwrap_err().to_string().contains("a bug\n  on rank 1"));
        assert!(job.is_broken() && job.reports() == (world.rank() == 0));
        assert!(job.run(0, &(), |_, _| Ok(())).is_err());
    });
}

#[test]
fn a_rank_that_skips_a_phase_is_not_taken_to_have_done_it() {
    on_ranks(3, |_, job| {
        let result =
            job.run(0, &(), |_, team| if team.member() == 2 { Ok(()) } else { team.agree(Phase::Copy, || Ok(())) });
        assert!(result.unwrap_err().to_string().contains("is not in the copy phase"));
    });
}

#[test]
fn a_rank_that_computes_for_longer_than_the_timeout_is_not_stuck() {
    on_ranks(3, |world, job| {
        job.timeout = Duration::from_secs(1);
        rsmpi::traits::CommunicatorCollectives::barrier(world);
        let result = job.run(0, &(), |_, team| {
            let started = Instant::now();
            team.lead(Phase::Plan, || {
                while started.elapsed() < Duration::from_secs(2) {}
                Ok(())
            })
        });
        assert!(result.is_ok(), "{result:?}");
    });
}

#[test]
fn a_job_keeps_to_its_communicator_and_away_from_the_callers_messages() {
    use rsmpi::traits::{Destination, Source};
    on_ranks(3, |world, _| {
        let pair = world.split_by_color(rsmpi::topology::Color::with_value(world.rank().min(1))).unwrap();
        let is_second = pair.rank() == 1;
        if is_second {
            pair.process_at_rank(0).send(&42_u8);
        }
        let ranks =
            Job::new(&pair).unwrap().run(0, &(), |_, team| team.collect(Phase::Scan, || Ok(vec![team.member()])));
        assert_eq!(ranks.unwrap(), (0..pair.size() as usize).collect::<Vec<_>>());
        if pair.size() == 2 && !is_second {
            assert_eq!(pair.any_process().receive::<u8>().0, 42);
        }
    });
}
