//! Finds, among several addresses, a member that can serve.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::{Instant, sleep, sleep_until};

use super::attempts::{Attempts, after};
use super::remote::Link;
use crate::model::{Error, ErrorKind};
use crate::wire::{raw, v1 as pb};

/// How long one address is asked alone before the next is asked as well.
const HEAD_START: Duration = Duration::from_millis(150);

pub(super) struct Found {
    pub link: Link,
    pub description: pb::Description,
}

/// The first member that is in touch with a quorum, or else any that answered.
pub(super) async fn probe(links: Vec<Link>, attempts: &mut Attempts) -> Result<Found, Error> {
    let addresses: Vec<_> = links.iter().map(|link| &*link.address).collect();
    let addresses = addresses.join(", ");
    let (mut waiting, mut asked) = (links.into_iter(), FuturesUnordered::new());
    let (mut fallback, mut errors) = (None, Vec::new());
    let mut deadline = attempts.attempt_deadline();
    loop {
        asked.extend(waiting.next().map(describe));
        tokio::select! {
            answer = asked.next() => match answer {
                Some(Ok(found)) if found.description.index.is_some() => return Ok(found),
                Some(Ok(found)) => {
                    // Leave the caller time to use this member, should the others be silent.
                    deadline = deadline.min(after(deadline.saturating_duration_since(Instant::now()) / 2));
                    fallback.get_or_insert(found);
                }
                Some(Err(error)) => errors.push(error),
                None => return fallback.ok_or_else(|| most_telling(errors, &addresses)),
            },
            () = sleep(HEAD_START), if waiting.len() > 0 => {}
            () = sleep_until(deadline) => {
                return fallback.ok_or_else(|| attempts.silence(ErrorKind::Unavailable, &addresses));
            }
        }
    }
}

async fn describe(link: Link) -> Result<Found, Error> {
    let request = link.request(raw::encode(&pb::DescribeRequest {}));
    let answer = raw::unary(
        link.channel.clone(),
        "/shardwright.v1.Cluster/Describe",
        request,
    )
    .await;
    match answer.and_then(raw::decode) {
        Ok(description) => Ok(Found { link, description }),
        Err(status) => Err(Error::from(status).about(&link.address)),
    }
}

/// A refusal, such as that of another cluster, says more than an address where nothing listens.
fn most_telling(mut errors: Vec<Error>, addresses: &str) -> Error {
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
