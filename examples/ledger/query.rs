//! The client: an account's sum is that of one route's segments, plus the reader's tail after that route's checkpoint.

use anyhow::Result;
use futures::future::try_join_all;
use shardwright::client::{Picked, Router};

use super::logs::Logs;
use super::rpc::{Request, ask};
use super::segments::Checkpoint;

/// Counts every posting that was appended before the call.
pub async fn sum(router: &Router, logs: &Logs, account: &str) -> Result<i128> {
    let channel = router.channel_of(account);
    let through = logs.end(channel)?;
    // The router tries another replica when one fails or hangs.
    let ask = |route| ask_route(route, channel, through, account);
    router.read(channel, ask).await
}

async fn ask_route(route: Picked, channel: u32, through: u64, account: &str) -> Result<i128> {
    let after = Checkpoint::parse(&route.checkpoint)?.position;
    let tail = ask(
        &route.address,
        Request::Tail {
            channel,
            after,
            through,
            account: account.into(),
        },
    );
    let sealed = route.segments.iter().map(|segment| {
        ask(
            &segment.address,
            Request::Segment {
                id: segment.id.clone(),
                account: account.into(),
            },
        )
    });
    Ok(try_join_all(sealed.chain([tail])).await?.into_iter().sum())
}
