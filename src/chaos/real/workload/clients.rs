//! Which clients a run has, and how each reaches the cluster.

use std::time::Duration;

use anyhow::Result;
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio_util::sync::CancellationToken;

use super::caller::{Api, Caller};
use super::etcd::Etcd;
use super::{checkpoints, digests, keys, leases, observer, operator, ranges, watchers};
use crate::chaos::real::concurrently::concurrently;
use crate::chaos::real::context::RunContext;
use crate::client::{Client, ClientOptions};

/// Shorter than some faults, so that calls end in each of the ways that they can.
pub(in crate::chaos::real) const CALL_TIMEOUT: Duration = Duration::from_secs(2);

type Clients<'a> = Vec<LocalBoxFuture<'a, ()>>;

/// Those that only look. They never return.
pub(in crate::chaos::real) fn readers(context: &RunContext) -> Result<Clients<'_>> {
    let endpoints = context.cluster.endpoints();
    let apis = [
        loyal(&endpoints[0])?,
        roaming(&endpoints)?,
        etcd(&endpoints)?,
    ];
    let mut clients = Vec::from(apis.map(|api| watchers::run(context, api).boxed_local()));
    clients.push(observer::run(context).boxed_local());
    Ok(clients)
}

/// Those that change things. They return once the faults are over.
pub(in crate::chaos::real) fn writers(
    context: &RunContext,
    mut seeds: StdRng,
) -> Result<Clients<'_>> {
    let endpoints = &context.cluster.endpoints();
    let mut random = || StdRng::from_rng(&mut seeds);
    let mut number = 0;
    let mut caller = |api| {
        number += 1;
        Caller::new(context, number, api)
    };
    let mut clients = Clients::new();

    let others = [roaming(endpoints), roaming(endpoints), etcd(endpoints)];
    for api in endpoints.iter().map(|member| loyal(member)).chain(others) {
        clients.push(keys::run(caller(api?), random()).boxed_local());
    }
    // A long lease sees the leader change.
    for (api, ttl_secs) in [
        (roaming(endpoints), 2..=3),
        (etcd(endpoints), 2..=3),
        (roaming(endpoints), 5..=10),
    ] {
        clients.push(leases::run(caller(api?), ttl_secs, random()).boxed_local());
    }
    let deleters = [caller(roaming(endpoints)?), caller(etcd(endpoints)?)];
    let numbers = deleters.iter().map(|deleter| deleter.number).collect();
    clients.push(ranges::count(caller(loyal(&endpoints[1])?), numbers).boxed_local());
    for deleter in deleters {
        clients.push(ranges::fill_and_delete(deleter, random()).boxed_local());
    }
    clients.push(operate_and_commit(context, random()).boxed_local());
    clients.push(digests::run(context).boxed_local());
    Ok(clients)
}

/// Commits go on for as long as the operator moves owners.
async fn operate_and_commit(context: &RunContext, mut seeds: StdRng) {
    let done = &CancellationToken::new();
    let random = StdRng::from_rng(&mut seeds);
    let operator = async {
        operator::run(context, random).await;
        done.cancel();
    };
    let committers = (0..operator::CHANNELS)
        .map(|channel| checkpoints::run(context, channel, done, StdRng::from_rng(&mut seeds)));
    tokio::join!(concurrently(committers), operator);
}

/// It stays with one member, also when that is cut off.
fn loyal(member: &str) -> Result<Api> {
    native(ClientOptions::new([member]).discover(false))
}

fn roaming(endpoints: &[String]) -> Result<Api> {
    native(ClientOptions::new(endpoints))
}

fn native(options: ClientOptions) -> Result<Api> {
    let client = Client::with_options(options.timeout(CALL_TIMEOUT))?;
    Ok(Api::Native(client.store()))
}

fn etcd(endpoints: &[String]) -> Result<Api> {
    Ok(Api::Etcd(Etcd::new(endpoints, CALL_TIMEOUT)?))
}
