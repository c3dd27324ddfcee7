//! Collects the members' digests at one log index. A busy member seldom computes a digest, so the
//! clients pause their writes meanwhile.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::chaos::history::Event;
use crate::chaos::real::context::RunContext;
use crate::chaos::real::record::Binary;
use crate::client::{MemberInfo, MemberRole};
use crate::model::ClusterVersion;

/// Often, since a snapshot hides how a member's state differed before it.
const COMPARE_EVERY: Duration = Duration::from_secs(15);
/// An idle member takes a digest within a second.
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Compares those members that answer, now and then, until the faults are over.
pub(super) async fn run(ctx: &RunContext) {
    let compare = async {
        loop {
            sleep(COMPARE_EVERY).await;
            let _pause = ctx.writes.write().await;
            let level = async {
                while members_at_one_index(ctx).await < 2 {
                    sleep(POLL_INTERVAL).await;
                }
            };
            let _ = timeout(LONGEST_PAUSE, level).await;
        }
    };
    ctx.faults_ended.run_until_cancelled(compare).await;
}

/// Returns whether all members came to one index in time.
pub(in crate::chaos::real) async fn compare_all(ctx: &RunContext) -> bool {
    let _pause = ctx.writes.write().await;
    let members = Vec::from_iter(
        ctx.cluster
            .initial_members()
            .iter()
            .map(|id| id.as_str().into()),
    );
    let all = members.len();
    ctx.recorder.note(Event::DigestsAwaited { members });
    ctx.until(async || members_at_one_index(ctx).await >= all)
        .await
}

/// Records the digests of the members that answer. If all are of one index, which is the last that
/// each has applied, returns how many there are.
async fn members_at_one_index(ctx: &RunContext) -> usize {
    let (cluster, asked_ms) = (&ctx.cluster, ctx.recorder.now_ms());
    let mut members = ctx.client.members().await.unwrap_or_default();
    // One that has restarted meanwhile may have answered on its other binary.
    members.retain(|member| {
        member.role != MemberRole::Unreachable
            && cluster.run_at(&member.id, asked_ms) == cluster.run_at(&member.id, u64::MAX)
    });
    let mut indexes = BTreeSet::new();
    for member in &members {
        let digest = digest(member);
        let index = digest.map(|(index, _)| index);
        indexes.insert(index.filter(|&index| index == member.applied));
        if let Some((index, digest)) = digest {
            ctx.recorder.note(Event::Digest {
                member: member.id.as_str().into(),
                // Members of release 1 don't report it. It is the cluster's initial version.
                supports: match cluster.binary(&member.id) {
                    Binary::Old => ctx.recorder.with(|record| record.first_version),
                    Binary::New => ClusterVersion::LATEST.0,
                },
                index,
                digest,
            });
        }
    }
    match indexes.len() == 1 && !indexes.contains(&None) {
        true => members.len(),
        false => 0,
    }
}

fn digest(member: &MemberInfo) -> Option<(u64, u64)> {
    let digest = member.digest.as_ref()?;
    Some((digest.index, u64::from_str_radix(&digest.value, 16).ok()?))
}
