//! Tells the host who leads, for jobs that only one member may run.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::stream::BoxStream;
use futures::{Stream, StreamExt, future, stream};
use tokio::sync::watch;
use tokio_stream::wrappers::WatchStream;
use tokio_util::sync::CancellationToken;

use crate::consensus;

/// Who leads, as far as one member can tell.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Leadership {
    /// The leader's id. `None` during an election, and on a member that is cut off.
    pub leader: Option<String>,
    /// Set while this member leads, and higher than that of every earlier leader. A paused process
    /// can go on believing that it leads, so send this with a job's writes, and have their target
    /// refuse lower ones.
    pub fencing_token: Option<u64>,
}

/// The current [`Leadership`], and then each change. A slow reader skips to the latest. When the member shuts down, it
/// reports no leader, and then ends.
///
/// ```
/// # use shardwright::member::{Member, MemberOptions};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let dir = tempfile::tempdir()?;
/// let member = Member::start(MemberOptions::new("m1", dir.path())).await?;
/// let mut changes = member.leadership();
/// while let Some(now) = changes.next().await {
///     match now.fencing_token {
///         Some(token) => println!("start the job under token {token}"),
///         None => println!("stop the job"),
///     }
/// #   member.shutdown().await;
/// }
/// # Ok(()) }
/// ```
pub struct LeadershipChanges(BoxStream<'static, Leadership>);

impl LeadershipChanges {
    pub(super) fn new(
        source: watch::Receiver<consensus::Leadership>,
        stopped: CancellationToken,
    ) -> Self {
        let no_leader = Leadership {
            leader: None,
            fencing_token: None,
        };
        let states = WatchStream::new(source)
            .map(|now| Leadership {
                fencing_token: now.leading(),
                leader: now.leader.map(|leader| leader.id),
            })
            .take_until(stopped.cancelled_owned())
            .chain(stream::iter([no_leader]));
        let mut last = None;
        let is_new =
            move |now: &Leadership| future::ready(last.replace(now.clone()).as_ref() != Some(now));
        Self(states.filter(is_new).boxed())
    }

    /// The next change. It is cancel safe.
    pub async fn next(&mut self) -> Option<Leadership> {
        self.0.next().await
    }
}

impl Stream for LeadershipChanges {
    type Item = Leadership;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Leadership>> {
        self.0.as_mut().poll_next(cx)
    }
}

impl fmt::Debug for LeadershipChanges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LeadershipChanges").finish_non_exhaustive()
    }
}
