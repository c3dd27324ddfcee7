//! How long the faults in a history allow the cluster to take to notice a dead node.

use super::span::Span;
use crate::chaos::history::{Event, History, Scope, Text};
use crate::model::Settings;

/// Added to a lease and its margin: the grace period after a leader stalls, and a few commits.
const SLACK_MS: u64 = 3000;

/// A fault that impaired part of the cluster for a while.
pub(super) struct Impairment<'a> {
    pub fault: &'a str,
    pub scope: &'a Scope,
    pub span: Span,
}

impl Impairment<'_> {
    /// Whether it may have kept `node` from renewing its lease with a leader that worked.
    pub fn cuts_off(&self, node: &Text) -> bool {
        match self.scope {
            Scope::Node(impaired) => impaired == node,
            Scope::Leader => false,
            Scope::All => true,
        }
    }
}

struct LeaseLength {
    from_ms: u64,
    lease_ms: u64,
    longest_ms: u64,
}

pub(super) struct Allowances<'a> {
    /// Sorted by start time.
    pub impairments: Vec<Impairment<'a>>,
    leases: Vec<LeaseLength>,
}

impl<'a> Allowances<'a> {
    pub fn of(history: &'a History) -> Self {
        let lease_ms = Settings::default().lease_ms;
        let mut impairments = Vec::new();
        let mut leases = vec![LeaseLength {
            from_ms: 0,
            lease_ms,
            longest_ms: lease_ms,
        }];
        for entry in history.entries() {
            match &entry.event {
                Event::Impaired {
                    fault,
                    scope,
                    until_ms,
                } => impairments.push(Impairment {
                    fault,
                    scope,
                    span: Span::new(entry.earliest_ms(), *until_ms),
                }),
                // A new leader restarts every lease.
                Event::Elected { .. } => impairments.push(Impairment {
                    fault: "election",
                    scope: &Scope::Leader,
                    span: Span::of(entry),
                }),
                &Event::LeaseLength {
                    lease_ms,
                    longest_ms,
                } => leases.push(LeaseLength {
                    from_ms: entry.at_ms,
                    lease_ms,
                    longest_ms,
                }),
                _ => {}
            }
        }
        impairments.sort_by_key(|impairment| impairment.span);
        Self {
            impairments,
            leases,
        }
    }

    /// The time by which a node that went silent at `silent_ms` must have been declared dead. Each
    /// fault that meanwhile delays the leader, or the node's last messages, restarts the wait.
    pub fn declared_dead_by(&self, node: &Text, silent_ms: u64) -> u64 {
        let mut deadline_ms = self.lease_over_by(silent_ms);
        for impairment in &self.impairments {
            if impairment.span.from_ms > deadline_ms {
                break;
            }
            if impairment.span.to_ms >= silent_ms
                && (impairment.cuts_off(node) || *impairment.scope == Scope::Leader)
            {
                deadline_ms = deadline_ms.max(self.lease_over_by(impairment.span.to_ms));
            }
        }
        deadline_ms
    }

    /// The shortest lease that a node may have held during `span`. One that was granted just before
    /// the setting changed keeps its length until it ends.
    pub fn shortest_lease_ms(&self, span: Span) -> u64 {
        let replaced = self.leases.windows(2).filter_map(|pair| {
            let (old, changed_ms) = (&pair[0], pair[1].from_ms);
            let left = changed_ms..changed_ms + old.lease_ms;
            left.contains(&span.from_ms).then_some(old)
        });
        let leases = self.leases_in(span).iter().chain(replaced);
        leases.map(|lease| lease.lease_ms).min().unwrap_or(0)
    }

    fn lease_over_by(&self, renewed_ms: u64) -> u64 {
        // A heartbeat in flight gets the lease length that is in force when it is answered.
        let leases = self.leases_in(Span::new(renewed_ms, renewed_ms + SLACK_MS));
        let lease_ms = leases.iter().map(|lease| lease.longest_ms).max();
        renewed_ms + lease_ms.unwrap_or(0) * 11 / 10 + SLACK_MS
    }

    fn leases_in(&self, span: Span) -> &[LeaseLength] {
        let begun_by = |at_ms| self.leases.partition_point(|lease| lease.from_ms <= at_ms);
        &self.leases[begun_by(span.from_ms) - 1..begun_by(span.to_ms.max(span.from_ms))]
    }
}
