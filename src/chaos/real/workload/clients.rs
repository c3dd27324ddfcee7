//! Which clients a run has, and how each reaches the cluster.

use anyhow::Result;
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio_util::sync::CancellationToken;

use super::caller::{Api, Caller};
use super::etcd::Etcd;
use super::{checkpoints, digests, elastic, keys, leases, observer, operator, ranges, watchers};
use crate::chaos::real::concurrently::concurrently;
use crate::chaos::real::context::RunContext;
use crate::chaos::real::options::CALL_TIMEOUT;
use crate::client::{Client, ClientOptions};

type Clients<'a> = Vec<LocalBoxFuture<'a, ()>>;

/// The read-only clients. They never return.
pub(in crate::chaos::real) fn readers(ctx: &RunContext) -> Result<Clients<'_>> {
    let endpoints = ctx.cluster.endpoints();
    let apis = [
        pinned(&endpoints[0])?,
        any_member(&endpoints)?,
        etcd(&endpoints)?,
    ];
    let mut clients = Vec::from(apis.map(|api| watchers::run(ctx, api).boxed_local()));
    clients.push(observer::run(ctx).boxed_local());
    Ok(clients)
}

/// The clients that write. They return once the faults are over.
pub(in crate::chaos::real) fn writers(ctx: &RunContext, mut seeds: StdRng) -> Result<Clients<'_>> {
    let endpoints = &ctx.cluster.endpoints();
    let mut random = || StdRng::from_rng(&mut seeds);
    let mut number = 0;
    let mut caller = |api| {
        number += 1;
        Caller::new(ctx, number, api)
    };
    let mut clients = Clients::new();

    let others = [
        any_member(endpoints),
        any_member(endpoints),
        etcd(endpoints),
    ];
    for api in endpoints.iter().map(|member| pinned(member)).chain(others) {
        clients.push(keys::run(caller(api?), random()).boxed_local());
    }
    // A long lease is likely to span a change of leader.
    for (api, ttl_secs) in [
        (any_member(endpoints), 2..=3),
        (etcd(endpoints), 2..=3),
        (any_member(endpoints), 5..=10),
    ] {
        clients.push(leases::run(caller(api?), ttl_secs, random()).boxed_local());
    }
    let deleters = [caller(any_member(endpoints)?), caller(etcd(endpoints)?)];
    let numbers = deleters.iter().map(|deleter| deleter.number).collect();
    clients.push(ranges::count(caller(pinned(&endpoints[1])?), numbers).boxed_local());
    for deleter in deleters {
        clients.push(ranges::fill_and_delete(deleter, random()).boxed_local());
    }
    clients.push(operate_and_commit(ctx, random()).boxed_local());
    clients.push(elastic::run(ctx, random()).boxed_local());
    clients.push(digests::run(ctx).boxed_local());
    Ok(clients)
}

/// Commits go on for as long as the operator moves owners.
async fn operate_and_commit(ctx: &RunContext, mut seeds: StdRng) {
    let done = &CancellationToken::new();
    let random = StdRng::from_rng(&mut seeds);
    let operator = async {
        operator::run(ctx, random).await;
        done.cancel();
    };
    let committers = (0..operator::CHANNELS)
        .map(|channel| checkpoints::run(ctx, channel, done, StdRng::from_rng(&mut seeds)));
    tokio::join!(concurrently(committers), operator);
}

/// A client that stays with one member, even when that member is partitioned.
fn pinned(member: &str) -> Result<Api> {
    native(ClientOptions::new([member]).discover(false))
}

fn any_member(endpoints: &[String]) -> Result<Api> {
    native(ClientOptions::new(endpoints))
}

fn native(options: ClientOptions) -> Result<Api> {
    let client = Client::with_options(options.timeout(CALL_TIMEOUT))?;
    Ok(Api::Native(client.store()))
}

fn etcd(endpoints: &[String]) -> Result<Api> {
    Ok(Api::Etcd(Etcd::new(endpoints, CALL_TIMEOUT)?))
}
