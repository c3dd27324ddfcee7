//! Runs many futures in one task, so that they can borrow the run and end when it is dropped.

use futures::StreamExt;
use futures::stream::FuturesUnordered;

/// Unlike `join_all`, it polls only the futures that were woken, so others add nothing to a call's
/// latency.
pub(super) async fn concurrently(futures: impl IntoIterator<Item = impl Future<Output = ()>>) {
    FuturesUnordered::from_iter(futures).collect().await
}
