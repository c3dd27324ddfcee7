//! Finds, among several addresses, a member that can serve.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::{Instant, sleep, sleep_until};

use super::attempts::{Attempts, after};
use super::connection::Connection;
use crate::model::{Error, ErrorKind};
use crate::wire::{raw, v1 as pb};

/// The delay before the next address is tried in parallel.
const STAGGER: Duration = Duration::from_millis(150);

pub(super) struct ProbedMember {
    pub connection: Connection,
    pub description: pb::Description,
}

/// The first member that can reach a quorum, or else any that responded.
pub(super) async fn probe(
    connections: Vec<Connection>,
    attempts: &mut Attempts,
) -> Result<ProbedMember, Error> {
    let addresses: Vec<_> = connections
        .iter()
        .map(|connection| &*connection.address)
        .collect();
    let addresses = addresses.join(", ");
    let (mut waiting, mut asked) = (connections.into_iter(), FuturesUnordered::new());
    let (mut fallback, mut errors) = (None, Vec::new());
    let mut deadline = attempts.attempt_deadline();
    loop {
        asked.extend(waiting.next().map(describe));
        tokio::select! {
            response = asked.next() => match response {
                Some(Ok(found)) if found.description.index.is_some() => return Ok(found),
                Some(Ok(found)) => {
                    // Leave the caller time to use this member, in case the others never respond.
                    deadline = deadline.min(after(deadline.saturating_duration_since(Instant::now()) / 2));
                    fallback.get_or_insert(found);
                }
                Some(Err(error)) => errors.push(error),
                None => return fallback.ok_or_else(|| most_specific(errors, &addresses)),
            },
            () = sleep(STAGGER), if waiting.len() > 0 => {}
            () = sleep_until(deadline) => {
                return fallback.ok_or_else(|| attempts.timed_out(ErrorKind::Unavailable, &addresses));
            }
        }
    }
}

async fn describe(connection: Connection) -> Result<ProbedMember, Error> {
    let request = connection.request(raw::encode(&pb::DescribeRequest {}));
    let path = "/shardwright.v1.Cluster/Describe";
    let response = raw::unary(connection.channel.clone(), path, request).await;
    match response.and_then(raw::decode) {
        Ok(description) => Ok(ProbedMember {
            connection,
            description,
        }),
        Err(status) => Err(Error::from(status).about(&connection.address)),
    }
}

/// A refusal, such as that of another cluster, says more than an address where nothing listens.
fn most_specific(mut errors: Vec<Error>, addresses: &str) -> Error {
    let refusal =
        |error: &Error| !matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Unknown);
    if let Some(at) = errors.iter().position(refusal) {
        return errors.swap_remove(at);
    }
    let cause = errors.first().map(Error::message).unwrap_or_default();
    Error::unavailable(format!(
        "no member answers at {addresses} ({cause}); start one, or check the endpoints"
    ))
}
