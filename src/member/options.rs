//! A member's start-up options, and their validation.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use crate::api::security::Security;
use crate::consensus::{Bootstrap, SnapshotLimits, Timing};
use crate::model::Error;
use crate::storage::Retention;

/// The start-up options of a [`Member`](super::Member).
#[derive(Clone, Debug)]
#[must_use]
pub struct MemberOptions {
    pub(super) id: String,
    pub(super) data_dir: PathBuf,
    pub(super) listen: Option<String>,
    pub(super) advertise: Option<String>,
    members: Vec<(String, String)>,
    join: Option<String>,
    pub(super) zone: Option<String>,
    pub(super) timing: Timing,
    pub(super) snapshots: SnapshotLimits,
    pub(super) history: Retention,
    pub(super) security: Security,
}

impl MemberOptions {
    /// A cluster of one, with no network port, that keeps its data in `data_dir`. That directory is for the member
    /// alone, and is created if need be.
    pub fn new(id: impl Into<String>, data_dir: impl Into<PathBuf>) -> Self {
        Self {
            id: id.into(),
            data_dir: data_dir.into(),
            listen: None,
            advertise: None,
            members: Vec::new(),
            join: None,
            zone: None,
            timing: Timing::default(),
            snapshots: SnapshotLimits::default(),
            history: Retention::default(),
            security: Security::default(),
        }
    }

    /// Serves peers, workers, clients, the etcd API and HTTP at `host:port`. Port 0 picks a free one.
    pub fn listen(mut self, address: impl Into<String>) -> Self {
        self.listen = Some(address.into());
        self
    }

    /// Where others reach this member. By default that is its entry in
    /// [`members`](Self::members), or else where it listens.
    pub fn advertise(mut self, address: impl Into<String>) -> Self {
        self.advertise = Some(address.into());
        self
    }

    /// The initial members' ids and addresses, this member's included. Give all of them the same list, and start them
    /// in any order. An empty list means a cluster of one.
    ///
    /// A member that has data stays in that data's cluster, and takes only addresses from the list.
    pub fn members(
        mut self,
        members: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        let owned = members.into_iter().map(|(id, at)| (id.into(), at.into()));
        self.members = owned.collect();
        self
    }

    /// Joins the running cluster that has a member at `address`. A member that has data stays in that data's cluster.
    pub fn join(mut self, address: impl Into<String>) -> Self {
        self.join = Some(address.into());
        self
    }

    /// The zone that this member runs in, such as a rack or an availability zone. The cluster's status warns if
    /// losing one zone would cost the quorum.
    pub fn zone(mut self, zone: impl Into<String>) -> Self {
        self.zone = Some(zone.into());
        self
    }

    /// How often a leader sends heartbeats. The default is 50 ms, and the least 5 ms.
    pub fn heartbeat_interval(mut self, interval: Duration) -> Self {
        self.timing.heartbeat_interval = interval;
        self
    }

    /// How long a follower waits for its leader before it starts an election. The default is 450 ms. It must be at
    /// least three heartbeat intervals, and at most 60 s.
    pub fn election_timeout(mut self, timeout: Duration) -> Self {
        self.timing.election_timeout = timeout;
        self
    }

    /// How many log entries may accumulate before a snapshot replaces them. The default is 200,000.
    pub fn snapshot_entries(mut self, entries: u64) -> Self {
        self.snapshots.entries = entries;
        self
    }

    /// How long this member keeps the history's events. The default is 30 days.
    pub fn history_age(mut self, age: Duration) -> Self {
        self.history.age = age;
        self
    }

    /// How many bytes of disk the history may take, at least 1 MiB. The default is 1 GiB.
    pub fn history_size(mut self, bytes: u64) -> Self {
        self.history.bytes = bytes;
        self
    }

    /// TLS, authentication and the limits on callers.
    pub fn security(mut self, security: Security) -> Self {
        self.security = security;
        self
    }

    pub(super) fn bootstrap(&self) -> Result<Bootstrap, Error> {
        let mut initial_members = BTreeMap::new();
        for (id, address) in &self.members {
            if initial_members
                .insert(id.clone(), address.clone())
                .is_some()
            {
                return Err(Error::invalid(format!(
                    "the member {id} is listed twice: give each an id of its own"
                )));
            }
        }
        let bootstrap = match (&self.join, initial_members.is_empty()) {
            (None, true) => Bootstrap::Alone,
            (None, false) => Bootstrap::Members(initial_members),
            (Some(address), true) => Bootstrap::Join(address.clone()),
            (Some(_), false) => {
                return Err(Error::invalid(
                    "a member either creates a cluster or joins one: give the members, or an address to join",
                ));
            }
        };
        if self.listen.is_none() && (bootstrap != Bootstrap::Alone || self.advertise.is_some()) {
            return Err(Error::invalid(
                "other members could not reach this one: give it an address to listen on",
            ));
        }
        Ok(bootstrap)
    }

    /// The address that was given for others to reach this member, if any was.
    pub(super) fn given_address(&self) -> Option<&String> {
        let listed = self.members.iter().find(|(id, _)| *id == self.id);
        self.advertise
            .as_ref()
            .or(listed.map(|(_, address)| address))
    }
}
