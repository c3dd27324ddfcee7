//! A local table of one collection's routes, which follows the cluster.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::attempts::Mode;
use super::follow::{RouteFeed, Step};
use super::table::Table;
use super::{ChannelRoute, Client, OwnerRoute, ReaderRoute, Routes, channel_of};
use crate::model::{Error, ErrorKind};

/// Between tries while the cluster is away or the collection is gone.
const RETRY_EVERY: Duration = Duration::from_millis(250);

/// Finds the nodes that serve a key, with no call and no lock.
///
/// A task keeps the table up to date for as long as a clone of the router lives. Without a
/// cluster it keeps its last table, and says that it [is stale](Router::is_stale).
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), shardwright::Error> {
/// # let cluster = shardwright::member::TestCluster::start(1).await?;
/// # let client = cluster.client();
/// client.create_collection("books", 8).await?;
/// let router = client.router("books").await?;
/// let channel = router.channel_of("isbn:0262510871");
/// match router.pick(channel) {
///     Some(route) => println!("ask {} and {} segment holders", route.address, route.segments.len()),
///     None => println!("no replica serves channel {channel} yet"),
/// }
/// # cluster.shutdown().await;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Router {
    view: Arc<ArcSwap<View>>,
    changes: watch::Receiver<()>,
    /// Counts requests for a refresh.
    asked: watch::Sender<u64>,
    /// The last of them that has been met.
    refreshed: watch::Receiver<u64>,
    timeout: Duration,
    _task: Arc<AbortOnDropHandle<()>>,
}

#[derive(Clone, Default)]
struct View {
    table: Table,
    /// For each channel, the last route that had a reader. It differs from the table's only while
    /// the collection is loaded and that has none.
    readable: Vec<Arc<ChannelRoute>>,
    cut_off: bool,
}

/// One replica's complete route for a channel. It derefs to [`ReaderRoute`].
#[derive(Clone, Debug)]
pub struct Picked {
    route: Arc<ChannelRoute>,
    index: usize,
    stale: bool,
}

impl Picked {
    /// Whether this is only the last route that was known: the router is cut off from the
    /// cluster, or the channel has no complete route now. Its nodes may still answer.
    pub fn is_stale(&self) -> bool {
        self.stale
    }
}

impl Deref for Picked {
    type Target = ReaderRoute;

    fn deref(&self) -> &ReaderRoute {
        &self.route.readers[self.index]
    }
}

impl Client {
    /// A router for a collection, once it has its first table.
    pub async fn router(&self, collection: &str) -> Result<Router, Error> {
        let mut feed = RouteFeed::new(self, collection);
        let mut attempts = self.attempts(Mode::Read);
        while let Step::Broken(error) = feed.step(&mut attempts).await? {
            attempts.failed(error).await?;
        }
        let view = Arc::new(ArcSwap::from_pointee(View::default().updated(&feed.table)));
        let (changes, asked, refreshed) = (
            watch::Sender::new(()),
            watch::Sender::new(0),
            watch::Sender::new(0),
        );
        let follower = Follower {
            feed,
            view: view.clone(),
            changes,
            asked: asked.subscribe(),
            refreshed,
        };
        Ok(Router {
            view,
            changes: follower.changes.subscribe(),
            asked,
            refreshed: follower.refreshed.subscribe(),
            timeout: self.timeout(),
            _task: Arc::new(AbortOnDropHandle::new(tokio::spawn(follower.run()))),
        })
    }
}

impl Router {
    /// How many channels the collection has.
    pub fn channels(&self) -> u32 {
        self.view.load().table.channels.len() as u32
    }

    /// The channel that `key` belongs to, by [`channel_of`].
    pub fn channel_of(&self, key: impl AsRef<[u8]>) -> u32 {
        channel_of(key.as_ref(), self.channels())
    }

    /// The node that owns a channel, if one does.
    pub fn owner(&self, channel: u32) -> Option<OwnerRoute> {
        self.view
            .load()
            .table
            .channels
            .get(channel as usize)?
            .owner
            .clone()
    }

    /// One of the replicas that serve a channel, at random. If none does, it is the last route
    /// that was known, marked stale; `None` means that there was none since the collection was loaded.
    pub fn pick(&self, channel: u32) -> Option<Picked> {
        self.replicas(channel).next()
    }

    /// All replicas that serve a channel, starting from a random one: the order in which to try them.
    pub fn replicas(&self, channel: u32) -> impl Iterator<Item = Picked> + use<> {
        let view = self.view.load();
        let found = view.readable.get(channel as usize).map(|route| {
            let stale = view.cut_off || view.table.channels[channel as usize].readers.is_empty();
            (route.clone(), stale)
        });
        found.into_iter().flat_map(|(route, stale)| {
            let count = route.readers.len();
            let first = rand::random_range(0..count.max(1));
            (0..count).map(move |step| Picked {
                route: route.clone(),
                index: (first + step) % count,
                stale,
            })
        })
    }

    /// Whether the router has lost touch with the cluster, so that its table may be out of date.
    pub fn is_stale(&self) -> bool {
        self.view.load().cut_off
    }

    /// The table as the cluster last stated it, without stale routes.
    pub fn routes(&self) -> Routes {
        self.view.load().table.clone().into_routes()
    }

    /// Waits until the table or its staleness has changed since this clone last waited.
    pub async fn changed(&mut self) {
        if self.changes.changed().await.is_err() {
            std::future::pending().await
        }
    }

    /// Waits until the table holds all that was committed before the call. Call it when a node
    /// answers "not here", and then try again. Calls made together share one read.
    pub async fn refresh(&self) -> Result<(), Error> {
        let mut ticket = 0;
        self.asked.send_modify(|asked| {
            *asked += 1;
            ticket = *asked;
        });
        let mut refreshed = self.refreshed.clone();
        match timeout(self.timeout, refreshed.wait_for(|&done| done >= ticket)).await {
            Ok(Ok(_)) => Ok(()),
            _ => Err(Error::unavailable(
                "the routes cannot be read now; the router keeps its last table",
            )),
        }
    }
}

impl fmt::Debug for Router {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let view = self.view.load();
        f.debug_struct("Router")
            .field("version", &view.table.version)
            .field("stale", &view.cut_off)
            .finish_non_exhaustive()
    }
}

impl View {
    fn updated(&self, table: &Table) -> Self {
        let comparable = table.loaded && self.readable.len() == table.channels.len();
        let keep = |(channel, route): (usize, &Arc<ChannelRoute>)| {
            if comparable && route.readers.is_empty() {
                &self.readable[channel]
            } else {
                route
            }
            .clone()
        };
        let readable = table.channels.iter().enumerate().map(keep).collect();
        Self {
            table: table.clone(),
            readable,
            cut_off: false,
        }
    }
}

/// The router's task.
struct Follower {
    feed: RouteFeed,
    view: Arc<ArcSwap<View>>,
    changes: watch::Sender<()>,
    asked: watch::Receiver<u64>,
    refreshed: watch::Sender<u64>,
}

impl Follower {
    async fn run(mut self) {
        loop {
            let ticket = *self.asked.borrow_and_update();
            let owed = ticket > *self.refreshed.borrow();
            if owed {
                self.feed.reopen();
            }
            let mut attempts = self.feed.client.attempts(Mode::Read);
            let step = tokio::select! {
                step = self.feed.step(&mut attempts) => step,
                // A read that is under way is finished first, or a stream of requests would starve it.
                Ok(()) = self.asked.changed(), if !owed && !self.view.load().cut_off => continue,
            };
            match step {
                Ok(Step::Changed) => self.publish(),
                Ok(Step::Same) if self.view.load().cut_off => self.publish(),
                Ok(Step::Same) => {}
                Ok(Step::Broken(error)) | Err(error) => {
                    self.recover_from(&error, ticket).await;
                    continue;
                }
            }
            self.refreshed.send_replace(ticket);
        }
    }

    fn publish(&self) {
        self.view
            .store(Arc::new(self.view.load().updated(&self.feed.table)));
        self.changes.send_replace(());
    }

    async fn recover_from(&mut self, error: &Error, ticket: u64) {
        let view = self.view.load_full();
        if error.kind() == ErrorKind::NotFound {
            // A dropped collection has no routes, but one of its name may be created again.
            let was = self.feed.table.clone();
            self.feed.table.clear();
            if view.cut_off || was != self.feed.table {
                self.publish();
            }
            self.refreshed.send_replace(ticket);
        } else if !view.cut_off {
            tracing::debug!(%error, "the router lost its stream");
            self.view.store(Arc::new(View {
                cut_off: true,
                ..View::clone(&view)
            }));
            self.changes.send_replace(());
            return;
        }
        sleep(RETRY_EVERY).await;
    }
}
