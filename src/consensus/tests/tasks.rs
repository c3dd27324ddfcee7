//! Tasks and threads that end or hang.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use super::net::{Net, ms};
use crate::consensus::{Consensus, Options};

#[tokio::test]
async fn a_task_that_panics_or_returns_early_stops_the_member_with_the_cause() {
    for (panics, cause) in [
        (true, "its chore panicked (oops)"),
        (false, "its chore returned"),
    ] {
        let dir = TempDir::new().unwrap();
        let member = Consensus::start(Options::new("m1", ""), dir.path())
            .await
            .unwrap();
        let stopped = CancellationToken::new();
        stopped.cancel();
        member
            .supervised("finished chore", &stopped, async {})
            .await;

        let chore = async move { assert!(!panics, "oops") };
        member
            .supervised("chore", &CancellationToken::new(), chore)
            .await;
        let error = member.core.failure().expect("it should have stopped");
        assert!(error.message().contains(cause), "{error}");
        member.shutdown().await;
    }
}

#[test]
fn a_leader_whose_loop_stalls_gives_way_and_is_not_ready_until_it_runs_again() {
    let mut net = Net::started(3);
    let id = net.leader();
    let (member, stalled) = (net.member(&id).unwrap(), Arc::new(AtomicBool::new(false)));
    let (turns, stands) = (AtomicU64::new(0), stalled.clone());
    member.watch_leader_loop(move || turns.fetch_add(u64::from(!stands.load(Relaxed)), Relaxed));
    net.run_for(ms(3000));
    assert_eq!(net.leader(), id);

    stalled.store(true, Relaxed);
    net.run_for(ms(3000));
    assert_ne!(net.leader(), id);
    let error = member.readiness().unwrap_err();
    assert!(error.message().contains("stalled leader loop"), "{error}");

    stalled.store(false, Relaxed);
    net.until_ready(&[id]);
}

#[test]
fn a_write_to_sled_that_hangs_stops_the_member_but_a_long_one_does_not() {
    let mut net = Net::started(1);
    let stats = net.member("m1").unwrap().core.stores.stats.clone();
    stats.sled_writing.store(true, Relaxed);
    net.run_for(ms(20_000));
    stats.sled_progress.fetch_add(1, Relaxed);
    net.run_for(ms(20_000));
    assert_eq!(net.failure("m1"), None);
    net.run_for(ms(11_000));
    assert!(
        net.failure("m1")
            .unwrap()
            .message()
            .contains("sled has hung")
    );
}
