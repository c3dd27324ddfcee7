//! One node's status, and the rule for its readiness.

use std::time::{Duration, Instant};

use crate::model::protocol::Unready;
use crate::model::{Kind, Name};
use crate::worker::core::EventKind;

/// Where the leader gives no verdict, a node that serves something is ready once it has loaded nothing for this long.
const QUIET: Duration = Duration::from_secs(1);
/// The same for a node that serves nothing, or whose last load failed. It outlasts the default join window.
const LONG_QUIET: Duration = Duration::from_secs(10);

/// What the driver knows after each input.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::worker) struct Progress {
    pub connected: bool,
    pub stopping: bool,
    pub lease_end: Option<Instant>,
    pub loads_running: usize,
    /// Owners that wait for their token.
    pub prepared: usize,
    pub load_failures: u64,
}

#[derive(Clone, Debug, Default)]
enum Verdict {
    /// No leader has welcomed the node.
    #[default]
    None,
    /// It has been welcomed, and the leader's first verdict has yet to come.
    Awaited,
    Given(Result<(), String>),
    /// A member of release 1 leads or relays the stream, so none will come.
    Unavailable,
}

#[derive(Debug, Default)]
pub(in crate::worker) struct NodeStatus {
    pub(super) progress: Progress,
    pub(super) owners: u64,
    pub(super) readers: u64,
    pub(super) segments: u64,
    pub(super) ownerships_lost: u64,
    verdict: Verdict,
    /// The lease has run out since the verdict, which so counts owners that are gone.
    outdated: bool,
    /// When a load last ran or the lease began, and whether a load failed then.
    last_busy: Option<(Instant, bool)>,
    /// Where the leader gives no verdict: the node has been ready with work, and has since lost no lease and failed no load.
    was_ready: bool,
}

impl NodeStatus {
    pub fn on_progress(&mut self, new: Progress, now: Instant) {
        let was_ready = self.serves() && self.own_blocker(now).is_none();
        let old = std::mem::replace(&mut self.progress, new);
        self.was_ready =
            was_ready && new.lease_end.is_some() && new.load_failures == old.load_failures;
        self.outdated |= old.lease_end.is_some() && new.lease_end.is_none();
        let leased = old.lease_end.is_none() && new.lease_end.is_some();
        if leased || old.loads_running + new.loads_running > 0 {
            self.last_busy = Some((now, new.load_failures > old.load_failures));
        }
    }

    /// The last verdict stands through a change of leader, so that an election takes no node out of service.
    pub fn on_welcome(&mut self, gives_verdicts: bool) {
        match self.verdict {
            _ if !gives_verdicts => (self.verdict, self.outdated) = (Verdict::Unavailable, false),
            Verdict::None => self.verdict = Verdict::Awaited,
            _ => {}
        }
    }

    /// A node that is ready and serves something stays ready while it takes on more. Otherwise a rebalance would take a
    /// healthy node out of service, and a failover all that are left.
    pub fn on_verdict(&mut self, verdict: Result<(), Unready>) {
        let in_service = matches!(self.verdict, Verdict::Given(Ok(())))
            && (self.readers + self.segments > 0 || (self.owners > 0 && !self.outdated));
        let verdict = match verdict {
            Err(why) if why.only_new_work && in_service => Ok(()),
            verdict => verdict.map_err(|why| why.reason),
        };
        (self.verdict, self.outdated) = (Verdict::Given(verdict), false);
    }

    pub fn on_event(&mut self, event: EventKind, kind: Kind) {
        let count = match kind {
            Kind::Owner => &mut self.owners,
            Kind::Reader => &mut self.readers,
            Kind::Segment => &mut self.segments,
        };
        *count = match event {
            EventKind::Acquired => *count + 1,
            EventKind::Released | EventKind::Lost => count.saturating_sub(1),
            EventKind::Prepared | EventKind::Discarded => *count,
        };
        self.ownerships_lost += u64::from(event == EventKind::Lost);
    }

    /// The error is a sentence about `node`.
    pub(super) fn readiness(&self, node: &Name, now: Instant) -> Result<(), String> {
        let not_ready = |why: &str| Err(format!("node {node} {why}"));
        if self.progress.stopping {
            return not_ready("is stopping");
        }
        let verdict = match &self.verdict {
            Verdict::None => return not_ready("has yet to be welcomed by a leader"),
            Verdict::Awaited => not_ready("has yet to be given its share"),
            Verdict::Given(verdict) => verdict.clone(),
            Verdict::Unavailable => self.own_blocker(now).map_or(Ok(()), not_ready),
        };
        let leased = self.progress.lease_end.is_some_and(|end| now < end);
        // Nodes serve reads even without a quorum. If they all failed their probes then, a load balancer would stop those.
        let serves_reads = verdict.is_ok() && self.readers + self.segments > 0;
        if serves_reads || (leased && !self.outdated) {
            verdict
        } else if leased {
            not_ready("lost its lease, and has yet to be given its share again")
        } else {
            not_ready("has no lease: it can't reach a leader, or the cluster has no quorum")
        }
    }

    fn serves(&self) -> bool {
        self.owners + self.readers + self.segments > 0
    }

    fn own_blocker(&self, now: Instant) -> Option<&'static str> {
        if self.was_ready && self.serves() {
            return None;
        }
        let (since, failed) = self.last_busy.unwrap_or((now, false));
        let quiet = if failed || !self.serves() {
            LONG_QUIET
        } else {
            QUIET
        };
        match self.progress.loads_running {
            0 if self.progress.prepared > 0 => Some("is taking over as an owner"),
            0 if now >= since + quiet => None,
            0 if failed => Some("has failed a load"),
            0 => Some(
                "waits for more work, since a member of release 1 can't say what it should serve",
            ),
            _ => Some("is loading"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEASE: Duration = Duration::from_secs(60);

    fn node() -> Name {
        Name::parse("node", "w1").unwrap()
    }

    fn leased(now: Instant) -> Progress {
        Progress {
            lease_end: Some(now + LEASE),
            ..Progress::default()
        }
    }

    fn welcomed(gives_verdicts: bool, now: Instant) -> NodeStatus {
        let mut status = NodeStatus::default();
        assert!(status.readiness(&node(), now).is_err());
        status.on_progress(leased(now), now);
        status.on_welcome(gives_verdicts);
        assert!(status.readiness(&node(), now).is_err());
        status
    }

    #[test]
    fn the_leaders_verdict_counts_and_stands_through_an_election_but_not_a_stop() {
        let now = Instant::now();
        let mut status = welcomed(true, now);
        status.on_verdict(Err(Unready::for_new_work("loading")));
        assert_eq!(status.readiness(&node(), now), Err("loading".into()));
        status.on_verdict(Ok(()));
        status.on_welcome(true);
        assert_eq!(status.readiness(&node(), now), Ok(()));
        let mut stopping = leased(now);
        stopping.stopping = true;
        status.on_progress(stopping, now);
        assert_eq!(
            status.readiness(&node(), now),
            Err("node w1 is stopping".into())
        );
    }

    #[test]
    fn without_a_lease_only_a_node_that_was_ready_and_serves_reads_stays_ready() {
        for (kind, verdict, stays) in [
            (Kind::Segment, Ok(()), true),
            (Kind::Segment, Err(Unready::because("")), false),
            (Kind::Owner, Ok(()), false),
        ] {
            let now = Instant::now();
            let mut status = welcomed(true, now);
            status.on_event(EventKind::Acquired, kind);
            status.on_verdict(verdict);
            let now = now + LEASE;
            assert_eq!(status.readiness(&node(), now).is_ok(), stays);
            status.on_progress(Progress::default(), now);
            status.on_progress(leased(now), now);
            status.on_welcome(true);
            assert_eq!(status.readiness(&node(), now).is_ok(), stays);
            status.on_verdict(Ok(()));
            assert_eq!(status.readiness(&node(), now), Ok(()));
        }
    }

    #[test]
    fn new_work_takes_no_node_out_of_service_that_was_ready_and_serves_something() {
        let now = Instant::now();
        let mut status = welcomed(true, now);
        let loading = || Err(Unready::for_new_work("loading"));
        let after = |status: &mut NodeStatus, verdict| {
            status.on_verdict(verdict);
            status.readiness(&node(), now).is_ok()
        };
        assert!(after(&mut status, Ok(())) && !after(&mut status, loading()));
        status.on_event(EventKind::Acquired, Kind::Owner);
        assert!(!after(&mut status, loading()));
        assert!(after(&mut status, Ok(())) && after(&mut status, loading()));
        assert!(!after(&mut status, Err(Unready::because("failed"))));
        assert!(!after(&mut status, loading()));
    }

    #[test]
    fn under_release_1_new_work_leaves_a_node_ready_until_a_load_fails() {
        let now = Instant::now();
        let mut status = welcomed(false, now);
        status.on_event(EventKind::Acquired, Kind::Segment);
        let (mut progress, now) = (leased(now), now + QUIET);
        progress.loads_running = 1;
        status.on_progress(progress, now);
        status.on_progress(progress, now);
        assert_eq!(status.readiness(&node(), now), Ok(()));
        (progress.loads_running, progress.load_failures) = (0, 1);
        status.on_progress(progress, now);
        assert!(status.readiness(&node(), now).is_err());
    }

    #[test]
    fn under_release_1_a_node_is_ready_once_its_loads_have_ended() {
        let now = Instant::now();
        let mut status = welcomed(false, now);
        assert!(status.readiness(&node(), now + QUIET).is_err());
        assert_eq!(status.readiness(&node(), now + LONG_QUIET), Ok(()));
        let mut progress = leased(now);
        for (failures, quiet) in [(0, QUIET), (1, LONG_QUIET)] {
            progress.loads_running = 1;
            status.on_progress(progress, now);
            assert!(status.readiness(&node(), now + LONG_QUIET).is_err());
            status.on_event(EventKind::Acquired, Kind::Owner);
            (progress.loads_running, progress.load_failures) = (0, failures);
            status.on_progress(progress, now);
            assert!(status.readiness(&node(), now + quiet / 2).is_err());
            assert_eq!(status.readiness(&node(), now + quiet), Ok(()));
        }
        progress.prepared = 1;
        status.on_progress(progress, now);
        assert!(status.readiness(&node(), now + LONG_QUIET).is_err());
    }
}
