//! Clients that only look: at routes, deaths, leaders and digests.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::FutureExt;
use tokio::time::sleep;

use super::operator::COLLECTION;
use crate::chaos::history::{Event, Server};
use crate::chaos::real::record::{Death, Reign, Sighting};
use crate::chaos::real::run::Scene;
use crate::chaos::real::together::together;
use crate::client::{ChannelRoute, MemberRole, Routes};

const LOOK_EVERY: Duration = Duration::from_millis(200);

/// Never returns.
pub(in crate::chaos::real) async fn run(scene: &Scene) {
    together([
        follow_routes(scene).boxed_local(),
        read_routes(scene).boxed_local(),
        follow_deaths(scene).boxed_local(),
        read_members(scene).boxed_local(),
    ])
    .await;
}

/// A watch sees even brief gaps.
async fn follow_routes(scene: &Scene) {
    loop {
        let mut updates = scene.client.watch_routes(COLLECTION);
        while let Some(Ok(routes)) = updates.next().await {
            sight(scene, None, &routes);
        }
        sleep(LOOK_EVERY).await;
    }
}

/// A read says when what it saw was true.
async fn read_routes(scene: &Scene) {
    loop {
        let asked_ms = scene.recorder.now_ms();
        if let Ok(routes) = scene.client.routes(COLLECTION).await {
            sight(scene, Some(asked_ms), &routes);
        }
        sleep(LOOK_EVERY).await;
    }
}

fn sight(scene: &Scene, asked_ms: Option<u64>, routes: &Routes) {
    let sighting = Sighting {
        asked_ms,
        seen_ms: scene.recorder.now_ms(),
        version: routes.version,
        channels: routes.channels.iter().map(servers).collect(),
    };
    scene.recorder.with(|record| record.routes.push(sighting));
}

fn servers(channel: &ChannelRoute) -> Vec<Server> {
    let server = |node: &str, segment: Option<&str>| Server {
        node: node.into(),
        segment: segment.map(Into::into),
    };
    let mut servers = Vec::new();
    for reader in &channel.readers {
        servers.push(server(&reader.node, None));
        servers.extend(
            reader
                .segments
                .iter()
                .map(|segment| server(&segment.node, Some(&segment.id))),
        );
    }
    servers
}

async fn follow_deaths(scene: &Scene) {
    let (recorder, mut last, mut up) = (&scene.recorder, 0, BTreeSet::new());
    loop {
        let mut updates = scene.client.follow_events();
        while let Some(Ok(event)) = updates.next().await {
            let Some(node) = event.node.filter(|_| event.id > last) else {
                continue;
            };
            last = event.id;
            // A node that comes up while it is up has replaced its earlier run.
            let given_up = match event.message.strip_prefix(&format!("node {node} ")) {
                Some("is up") => !up.insert(node.clone()),
                Some("is down") => up.remove(&node),
                _ => false,
            };
            if given_up {
                let (proposed_ms, seen_ms) = (recorder.since_start(event.at_ms), recorder.now_ms());
                let death = Death {
                    node: node.into(),
                    proposed_ms,
                    seen_ms,
                };
                recorder.with(|record| record.deaths.push(death));
            }
        }
        sleep(LOOK_EVERY).await;
    }
}

async fn read_members(scene: &Scene) {
    let client = scene.client.with_timeout(Duration::from_secs(1));
    let mut noted = BTreeMap::new();
    loop {
        scene.stage.reap();
        let members = client.members().await.unwrap_or_default();
        let leader = members
            .iter()
            .find(|member| member.role == MemberRole::Leader);
        let (leader, from_ms) = (
            leader.map(|member| member.id.clone()),
            scene.recorder.now_ms(),
        );
        if leader != scene.leader() {
            scene
                .recorder
                .with(|record| record.leaders.push(Reign { from_ms, leader }));
        }
        let mut indexes = BTreeSet::new();
        for member in &members {
            let digest = member.digest.as_ref().and_then(|digest| {
                Some((digest.index, u64::from_str_radix(&digest.value, 16).ok()?))
            });
            indexes.insert(
                digest
                    .map(|(index, _)| index)
                    .filter(|&index| index == member.applied),
            );
            if let Some((index, digest)) =
                digest.filter(|&d| noted.insert(member.id.clone(), d) != Some(d))
            {
                scene.recorder.note(Event::Digest {
                    member: member.id.as_str().into(),
                    supports: crate::model::ClusterVersion::LATEST.0,
                    index,
                    digest,
                });
            }
        }
        let level = indexes.len() == 1 && !indexes.contains(&None);
        if level && scene.calm.is_cancelled() && members.len() >= scene.stage.founders.len() {
            scene.recorder.with(|record| record.digests_compared = true);
        }
        sleep(LOOK_EVERY).await;
    }
}
