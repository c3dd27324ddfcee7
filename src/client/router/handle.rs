//! A local table of one collection's routes, which follows the cluster.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use smallvec::SmallVec;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::order::ReplicaOrder;
use super::picked::Picked;
use crate::client::attempts::Mode;
use crate::client::follow::{RouteWatch, Step};
use crate::client::handle::Client;
use crate::client::table::Table;
use crate::model::view::{ChannelRoute, OwnerRoute, Routes};
use crate::model::{Error, ErrorKind, hash_of};

/// The pause between attempts while the cluster is unreachable or the collection does not exist.
const RETRY_EVERY: Duration = Duration::from_millis(250);
const HEDGE_AFTER: Duration = Duration::from_millis(200);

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
    view: Arc<ArcSwap<RouterView>>,
    changes: watch::Receiver<()>,
    /// Counts requests for a refresh.
    requested: watch::Sender<u64>,
    /// The number of the last refresh that has completed.
    refreshed: watch::Receiver<u64>,
    pub(super) timeout: Duration,
    pub(super) hedge_after: Duration,
    pub(super) order: ReplicaOrder,
    _task: Arc<AbortOnDropHandle<()>>,
}

#[derive(Clone, Default)]
struct RouterView {
    table: Table,
    /// For each channel, the last route that had a reader. It differs from the table's only while the collection is
    /// loaded and the channel has no reader.
    readable: Vec<Arc<ChannelRoute>>,
    disconnected: bool,
}

impl Client {
    /// A router for a collection, once it has its first table.
    pub async fn router(&self, collection: &str) -> Result<Router, Error> {
        let mut routes = RouteWatch::new(self, collection);
        let mut attempts = self.attempts(Mode::Read);
        while let Step::Broken(error) = routes.step(&mut attempts).await? {
            attempts.failed(error).await?;
        }
        let view = Arc::new(ArcSwap::from_pointee(
            RouterView::default().updated(&routes.table),
        ));
        let requested = watch::Sender::new(0);
        let task = RouterTask {
            routes,
            view: view.clone(),
            changes: watch::Sender::new(()),
            requested: requested.subscribe(),
            refreshed: watch::Sender::new(0),
        };
        Ok(Router {
            view,
            changes: task.changes.subscribe(),
            requested,
            refreshed: task.refreshed.subscribe(),
            timeout: self.timeout(),
            hedge_after: HEDGE_AFTER,
            order: ReplicaOrder::default(),
            _task: Arc::new(AbortOnDropHandle::new(tokio::spawn(task.run()))),
        })
    }
}

impl Router {
    /// Prefers replicas whose nodes are in the caller's zone, which is a value of the label that the setting
    /// `spread-by` names. While that is not set, routes have no zones and this changes nothing.
    #[must_use]
    pub fn prefer_zone(mut self, zone: impl Into<String>) -> Self {
        self.order.prefer_zone(zone.into());
        self
    }

    /// How long [`read`](Self::read) waits for one replica before it also asks the next. The default is 200 ms. Keep
    /// it above the time that a healthy replica takes, or requests are sent twice.
    #[must_use]
    pub fn hedge_after(mut self, delay: Duration) -> Self {
        self.hedge_after = delay;
        self
    }

    /// Puts the routes through a node last for a second, in every clone. [`read`](Self::read) does this by itself.
    pub fn report_failure(&self, node: &str) {
        self.order.failed([node]);
    }

    /// How many channels the collection was created with. For one that is elastic, see
    /// [`channel_numbers`](Self::channel_numbers).
    pub fn channels(&self) -> u32 {
        self.view.load().table.roots
    }

    /// The collection's channels now, in order. Each key belongs to exactly one of them.
    pub fn channel_numbers(&self) -> Vec<u32> {
        let view = self.view.load();
        view.table
            .channels
            .iter()
            .map(|route| route.channel)
            .collect()
    }

    /// The channel that `key` belongs to: [`channel_of`](crate::client::channel_of), and in an elastic collection the
    /// part of that root which holds the key now.
    pub fn channel_of(&self, key: impl AsRef<[u8]>) -> u32 {
        self.view
            .load()
            .table
            .route_of(hash_of(key.as_ref()))
            .channel
    }

    /// The channel that `key` belongs to and its nodes, from one table.
    pub fn route_of(&self, key: impl AsRef<[u8]>) -> Arc<ChannelRoute> {
        self.view
            .load()
            .table
            .route_of(hash_of(key.as_ref()))
            .clone()
    }

    /// The node that owns a channel, if one does.
    pub fn owner(&self, channel: u32) -> Option<OwnerRoute> {
        let view = self.view.load();
        view.table.channels[view.table.position(channel).ok()?]
            .owner
            .clone()
    }

    /// The first of [`replicas`](Self::replicas). If no replica serves the channel, it is the last route
    /// that was known, marked stale; `None` means that there was none since the collection was loaded.
    pub fn pick(&self, channel: u32) -> Option<Picked> {
        self.replicas(channel).next()
    }

    /// All replicas that serve a channel, in the order in which to try them: those with a node that has just failed
    /// last, the [preferred zone](Self::prefer_zone) first, and otherwise from a random one on.
    pub fn replicas(&self, channel: u32) -> impl Iterator<Item = Picked> + use<> {
        let mut routes: SmallVec<[Picked; 4]> = self.replicas_at_random(channel).collect();
        self.order.sort(&mut routes);
        routes.into_iter()
    }

    fn replicas_at_random(&self, channel: u32) -> impl Iterator<Item = Picked> + use<> {
        let view = self.view.load();
        let found = view.table.position(channel).ok().map(|index| {
            let stale = view.disconnected || view.table.channels[index].readers.is_empty();
            (view.readable[index].clone(), stale)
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

    /// Whether the router has lost its connection to the cluster, so that its table may be out of date.
    pub fn is_stale(&self) -> bool {
        self.view.load().disconnected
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
        let mut request = 0;
        self.requested.send_modify(|requested| {
            *requested += 1;
            request = *requested;
        });
        let mut refreshed = self.refreshed.clone();
        match timeout(self.timeout, refreshed.wait_for(|&done| done >= request)).await {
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
            .field("stale", &view.disconnected)
            .finish_non_exhaustive()
    }
}

impl RouterView {
    fn updated(&self, table: &Table) -> Self {
        let comparable = table.loaded && self.table.roots == table.roots;
        let keep = |route: &Arc<ChannelRoute>| match self.table.position(route.channel) {
            Ok(index) if comparable && route.readers.is_empty() => self.readable[index].clone(),
            _ => route.clone(),
        };
        let readable = table.channels.iter().map(keep).collect();
        Self {
            table: table.clone(),
            readable,
            disconnected: false,
        }
    }
}

/// Keeps the router's view up to date, and serves its refresh requests.
struct RouterTask {
    routes: RouteWatch,
    view: Arc<ArcSwap<RouterView>>,
    changes: watch::Sender<()>,
    requested: watch::Receiver<u64>,
    refreshed: watch::Sender<u64>,
}

impl RouterTask {
    async fn run(mut self) {
        loop {
            let request = *self.requested.borrow_and_update();
            let refresh_pending = request > *self.refreshed.borrow();
            if refresh_pending {
                self.routes.reopen();
            }
            let mut attempts = self.routes.client.attempts(Mode::Read);
            let step = tokio::select! {
                step = self.routes.step(&mut attempts) => step,
                // A read that is under way is finished first, or a stream of requests would starve it.
                Ok(()) = self.requested.changed(), if !refresh_pending && !self.view.load().disconnected => continue,
            };
            match step {
                Ok(Step::Changed) => self.publish(),
                Ok(Step::Same) if self.view.load().disconnected => self.publish(),
                Ok(Step::Same) => {}
                Ok(Step::Broken(error)) | Err(error) => {
                    self.recover_from(&error, request).await;
                    continue;
                }
            }
            self.refreshed.send_replace(request);
        }
    }

    fn publish(&self) {
        self.view
            .store(Arc::new(self.view.load().updated(&self.routes.table)));
        self.changes.send_replace(());
    }

    async fn recover_from(&mut self, error: &Error, request: u64) {
        let view = self.view.load_full();
        if error.kind() == ErrorKind::NotFound {
            // A dropped collection has no routes, but one of its name may be created again.
            let was = self.routes.table.clone();
            self.routes.table.clear();
            if view.disconnected || was != self.routes.table {
                self.publish();
            }
            self.refreshed.send_replace(request);
        } else if !view.disconnected {
            tracing::debug!(%error, "the router lost its stream");
            self.view.store(Arc::new(RouterView {
                disconnected: true,
                ..RouterView::clone(&view)
            }));
            self.changes.send_replace(());
            return;
        }
        sleep(RETRY_EVERY).await;
    }
}

#[cfg(test)]
impl Router {
    /// A router whose table never changes, and whose refreshes succeed at once.
    pub(super) fn fixed(route: ChannelRoute) -> Self {
        let table = Table {
            roots: 1,
            channels: vec![Arc::new(route)],
            ..Table::default()
        };
        Self {
            view: Arc::new(ArcSwap::from_pointee(RouterView::default().updated(&table))),
            changes: watch::channel(()).1,
            requested: watch::Sender::new(0),
            refreshed: watch::channel(u64::MAX).1,
            timeout: Duration::from_secs(10),
            hedge_after: HEDGE_AFTER,
            order: ReplicaOrder::default(),
            _task: Arc::new(AbortOnDropHandle::new(tokio::spawn(async {}))),
        }
    }
}
