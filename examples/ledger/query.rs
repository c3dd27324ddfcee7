//! The client: an account's sum is that of one route's segments, plus the reader's tail after that route's checkpoint.
//! With no segments, it asks the account's owner.

use anyhow::Result;
use futures::future::try_join_all;
use shardwright::client::{OwnerRoute, Picked, Reply, Router};

use super::logs::Logs;
use super::rpc::{OwnerRequest, Request, ask};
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

/// With `--no-segments`: adds `amount`, if there is one, and returns the account's balance.
pub async fn ask_owner(router: &Router, account: &str, amount: Option<i64>) -> Result<i128> {
    let deposit = amount.map(|amount| (rand::random(), amount));
    let request = |channel, owner: OwnerRoute| async move {
        let request = OwnerRequest {
            channel,
            account: account.into(),
            deposit,
        };
        // Its id makes a deposit safe to repeat, so a lost answer counts as a refusal.
        anyhow::Ok(
            ask(&owner.address, request)
                .await
                .map_or(Reply::Refused, Reply::Done),
        )
    };
    router.send(account, request).await
}
