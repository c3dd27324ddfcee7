//! Tasks and threads that end or hang.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use super::net::{Net, ms};
use super::observe::assert_says;

#[tokio::test]
async fn a_task_that_panics_or_returns_early_stops_the_member_with_the_cause() {
    for (panics, cause) in [
        (true, "its task panicked (oops)"),
        (false, "its task returned"),
    ] {
        let dir = TempDir::new().unwrap();
        let member = super::alone::start(&dir).await;
        let stopped = CancellationToken::new();
        stopped.cancel();
        member.supervised("finished task", &stopped, async {}).await;

        let task = async move { assert!(!panics, "oops") };
        member
            .supervised("task", &CancellationToken::new(), task)
            .await;
        let error = member
            .core
            .lifecycle
            .failure()
            .expect("it should have stopped");
        assert_says(&error, cause);
        member.shutdown().await;
    }
}

#[test]
fn a_leader_whose_loop_stalls_steps_down_and_is_not_ready_until_it_runs_again() {
    let mut net = Net::started(3);
    let id = net.leader();
    let (member, stalled) = (net.member(&id), Arc::new(AtomicBool::new(false)));
    let (iterations, is_stalled) = (AtomicU64::new(0), stalled.clone());
    member.watch_leader_loop(move || {
        iterations.fetch_add(u64::from(!is_stalled.load(Relaxed)), Relaxed)
    });
    net.run_for(ms(3000));
    assert_eq!(net.leader(), id);

    stalled.store(true, Relaxed);
    net.run_for(ms(3000));
    assert_ne!(net.leader(), id);
    let error = member.readiness().unwrap_err();
    assert_says(&error, "stalled leader loop");

    stalled.store(false, Relaxed);
    net.until_ready(&[id]);
}

#[test]
fn a_write_to_sled_that_hangs_stops_the_member_but_a_long_one_does_not() {
    let mut net = Net::started(1);
    let stats = net.member("m1").core.stores.stats.clone();
    stats.sled_writing.store(true, Relaxed);
    net.run_for(ms(20_000));
    stats.sled_progress.fetch_add(1, Relaxed);
    net.run_for(ms(20_000));
    assert_eq!(net.failure("m1"), None);
    net.run_for(ms(11_000));
    net.assert_stopped("m1", "sled has hung");
}
