//! A watch of keys, which resumes through another member when its own fails.

use std::{fmt, mem};

use super::handle::Store;
use super::responses::Responses;
use crate::client::rpc::store_rpc;

use crate::client::attempts::{Attempts, Mode};
use crate::client::handle::{Backend, Client};
use crate::model::Error;
use crate::model::kv::{Event, Refusal, Revision, Watch};
use crate::wire::etcd::{self, pb};

/// Yields every change to a range of keys once, in order. Dropping it ends the watch.
pub struct Watcher {
    client: Client,
    /// Its start is kept at the first revision that has not been yielded.
    watch: Watch,
    responses: Option<Responses>,
    /// The events of a response that is still arriving in fragments.
    partial: Vec<Event>,
}

impl Store {
    /// Starts a watch. It misses no change that is made after this returns.
    pub async fn watch(&self, watch: Watch) -> Result<Watcher, Error> {
        watch.check()?;
        let mut watcher = Watcher {
            client: self.client.clone(),
            watch,
            responses: None,
            partial: Vec::new(),
        };
        let mut attempts = self.client.attempts(Mode::Read);
        while watcher.step(&mut attempts).await?.is_none() {}
        Ok(watcher)
    }
}

impl Watcher {
    /// The next events: at least one, and always whole revisions. It is cancel safe.
    ///
    /// After [`Unavailable`](crate::ErrorKind::Unavailable) it may be called again, and misses
    /// nothing. After [`Compacted`](crate::ErrorKind::Compacted), read the range and watch anew.
    /// A watch on an embedded member that has shut down gives `Unavailable` for good.
    pub async fn next(&mut self) -> Result<Vec<Event>, Error> {
        let mut attempts = None;
        loop {
            let trying = attempts.get_or_insert_with(|| self.client.attempts(Mode::Read));
            match self.step(trying).await? {
                Some(events) if events.is_empty() => attempts = None,
                Some(events) => return Ok(events),
                None => {}
            }
        }
    }

    /// The revision up to which every event has been yielded.
    pub fn revision(&self) -> Revision {
        self.watch.start.map_or(0, |start| start.saturating_sub(1))
    }

    /// Processes one response. `None` means that the stream broke, and that there is time to open another.
    async fn step(&mut self, attempts: &mut Attempts) -> Result<Option<Vec<Event>>, Error> {
        let responses = match &mut self.responses {
            Some(responses) => responses,
            None => {
                self.partial.clear();
                let request = pb::WatchCreateRequest::from(self.watch.clone());
                let rpc = store_rpc!(Watch, watch);
                let responses = self.client.open(rpc, request, attempts).await?;
                self.responses.insert(match self.client.backend {
                    Backend::Local(_) => Responses::Direct(responses),
                    Backend::Remote(_) => Responses::read_ahead(responses),
                })
            }
        };
        match responses.next().await {
            Ok(Some(response)) => self.process(response).map(Some),
            Ok(None) => {
                self.responses = None;
                Ok(None)
            }
            Err(error) => {
                self.responses = None;
                attempts.failed(error).await.map(|()| None)
            }
        }
    }

    fn process(&mut self, response: pb::WatchResponse) -> Result<Vec<Event>, Error> {
        if response.canceled {
            self.responses = None;
            return Err(Refusal::Compacted.into());
        }
        let after_header = etcd::revision(response.header).saturating_add(1);
        if response.created {
            self.watch.start.get_or_insert(after_header);
            return Ok(Vec::new());
        }
        self.partial
            .extend(response.events.into_iter().map(Event::from));
        if response.fragment {
            return Ok(Vec::new());
        }
        // With events, the header may be ahead of them; without, it says how far the watch has come.
        let last = self.partial.last();
        let next = last.map_or(after_header, |event| event.revision().saturating_add(1));
        self.watch.start = self.watch.start.max(Some(next));
        Ok(mem::take(&mut self.partial))
    }
}

impl fmt::Debug for Watcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watcher")
            .field("watch", &self.watch)
            .finish_non_exhaustive()
    }
}
