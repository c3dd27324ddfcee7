//! Runs a caller's read on one replica after another, until one answers.

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::{sleep, timeout};

use super::handle::Router;
use super::picked::Picked;
use crate::model::Error;

impl Router {
    /// Runs `request` on the best of a channel's [replicas](Self::replicas), and returns the first answer.
    ///
    /// If the request fails, the next replica is tried at once. If it is [slow](Self::hedge_after), as when a node
    /// hangs or is cut off, the next is tried beside it. Either way, that route's nodes are avoided for a second, and
    /// then one request probes them. When every replica has failed, the table is refreshed and each gets one more try.
    /// Those that failed also get one more try if the rest are slow.
    ///
    /// So `request` must be safe to repeat, and to drop unfinished. Return an error that no other replica could mend,
    /// such as a bad query, inside `Ok`.
    ///
    /// It fails with the last request's error, or as [`Unavailable`](crate::ErrorKind::Unavailable) if the channel has
    /// no route or no replica answers within the client's timeout.
    ///
    /// ```no_run
    /// # use shardwright::client::{Picked, Router};
    /// # type Error = Box<dyn std::error::Error>;
    /// # async fn search(route: &Picked, key: &str) -> Result<String, Error> { Ok(String::new()) }
    /// # async fn example(router: Router, key: &str) -> Result<(), Error> {
    /// let router = router.prefer_zone("eu-1a");
    /// let ask = |route| async move { search(&route, key).await };
    /// let found = router.read(router.channel_of(key), ask).await?;
    /// # Ok(()) }
    /// ```
    pub async fn read<T, E, F>(
        &self,
        channel: u32,
        request: impl FnMut(Picked) -> F,
    ) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        self.read_from(|| channel, request).await
    }

    /// Like [`read`](Self::read), for the channel that `key` belongs to. If that is split or merged during the call,
    /// the request goes to its successor, so take the channel from [`Picked::channel`].
    pub async fn read_key<T, E, F>(
        &self,
        key: impl AsRef<[u8]>,
        request: impl FnMut(Picked) -> F,
    ) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        let key = key.as_ref();
        self.read_from(|| self.channel_of(key), request).await
    }

    async fn read_from<T, E, F>(
        &self,
        channel: impl Fn() -> u32,
        request: impl FnMut(Picked) -> F,
    ) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        let answer = timeout(self.timeout, self.first_answer(&channel, request)).await;
        answer.unwrap_or_else(|_| {
            let (channel, waited) = (channel(), humantime::format_duration(self.timeout));
            let message = format!("no replica of channel {channel} answered within {waited}");
            Err(Error::unavailable(message).into())
        })
    }

    async fn first_answer<T, E, F>(
        &self,
        channel: impl Fn() -> u32,
        mut request: impl FnMut(Picked) -> F,
    ) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        let (mut attempts, mut running) = (Attempts::default(), FuturesUnordered::new());
        let (mut last_error, mut refreshed, mut retried) = (None, false, false);
        loop {
            // The table is read anew each time, so a route that appears during the call is tried too.
            let next = self
                .replicas(channel())
                .find(|route| attempts.is_new(route));
            let all_tried = next.is_none();
            if let Some(route) = next {
                self.order.trying(&route);
                let (number, answer) = (attempts.begin(route.clone()), request(route));
                running.push(async move { (number, answer.await) });
            }
            let finished = tokio::select! {
                biased;
                finished = running.next() => finished,
                () = sleep(self.hedge_after) => {
                    // A replica in a zone that is cut off never fails, so it must not hold up the others' second try.
                    if all_tried && last_error.is_some() && !retried {
                        attempts.allow_retries();
                        retried = true;
                    }
                    continue;
                }
            };
            match finished {
                Some((number, Ok(answer))) => {
                    for overtaken in attempts.running_since_before(number) {
                        self.order.failed(node_ids(overtaken));
                    }
                    self.order.answered(attempts.end(number));
                    return Ok(answer);
                }
                Some((number, Err(error))) => {
                    self.order.failed(node_ids(attempts.end(number)));
                    last_error = Some(error);
                }
                // What was asked for may have moved. A stale router would wait in vain.
                None if !refreshed && !self.is_stale() && self.refresh().await.is_ok() => {
                    (attempts, refreshed) = (Attempts::default(), true);
                }
                None => return Err(last_error.unwrap_or_else(|| self.no_route(channel()).into())),
            }
        }
    }

    fn no_route(&self, channel: u32) -> Error {
        let numbers = self.channel_numbers();
        match self.channels() {
            channels if !numbers.contains(&channel) && !numbers.iter().copied().eq(0..channels) => {
                Error::not_found(format!(
                    "there is no channel {channel} now: the collection is elastic, so find the channel by its key"
                ))
            }
            channels if !numbers.contains(&channel) => Error::not_found(format!(
                "there is no channel {channel}: the collection has {channels}, numbered from 0"
            )),
            _ => Error::unavailable(format!(
                "no replica serves channel {channel}: load the collection, and start a node"
            )),
        }
    }
}

fn node_ids(route: &Picked) -> impl Iterator<Item = &str> {
    route.nodes().map(|(node, _)| node)
}

/// The routes that one call has tried, in order.
#[derive(Default)]
struct Attempts(Vec<Attempt>);

struct Attempt {
    route: Picked,
    running: bool,
    /// It has failed, and the same route may be tried again.
    may_retry: bool,
}

impl Attempts {
    /// A replica has one request at a time while its reader stays the same. It is asked again only when its route
    /// has changed.
    fn is_new(&self, route: &Picked) -> bool {
        let mut attempts = self
            .0
            .iter()
            .filter(|attempt| attempt.route.channel() == route.channel());
        !attempts.any(|attempt| match attempt.running {
            true => (attempt.route.replica, &attempt.route.node) == (route.replica, &route.node),
            false => !attempt.may_retry && *attempt.route == **route,
        })
    }

    fn begin(&mut self, route: Picked) -> usize {
        self.0.push(Attempt {
            route,
            running: true,
            may_retry: false,
        });
        self.0.len() - 1
    }

    fn allow_retries(&mut self) {
        for attempt in &mut self.0 {
            attempt.may_retry = !attempt.running;
        }
    }

    fn end(&mut self, number: usize) -> &Picked {
        self.0[number].running = false;
        &self.0[number].route
    }

    fn running_since_before(&self, number: usize) -> impl Iterator<Item = &Picked> {
        let earlier = self.0[..number].iter();
        earlier.filter_map(|attempt| attempt.running.then_some(&attempt.route))
    }
}
