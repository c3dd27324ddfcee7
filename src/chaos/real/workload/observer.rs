//! Read-only clients that record routes, node deaths and leaders.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::FutureExt;
use tokio::time::sleep;

use super::operator::COLLECTION;
use crate::chaos::history::{DownCause, Event, Server, Text};
use crate::chaos::real::concurrently::concurrently;
use crate::chaos::real::context::RunContext;
use crate::chaos::real::record::{Death, ObservedLeader, ObservedRoutes};
use crate::client::{ChannelRoute, MemberRole, Routes};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Never returns.
pub(super) async fn run(ctx: &RunContext) {
    concurrently([
        follow_routes(ctx).boxed_local(),
        read_routes(ctx).boxed_local(),
        follow_nodes(ctx).boxed_local(),
        follow_leader(ctx).boxed_local(),
    ])
    .await;
}

/// A watch sees even brief gaps.
async fn follow_routes(ctx: &RunContext) {
    loop {
        let (mut updates, mut last) = (ctx.client.watch_routes(COLLECTION), Vec::new());
        while let Some(Ok(routes)) = updates.next().await {
            // Most updates bring only a checkpoint.
            let named = Vec::from_iter(routes.channels.iter().map(servers));
            if std::mem::replace(&mut last, named) != last {
                record_routes(ctx, None, &routes);
            }
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// Unlike a watch, a read bounds the time at which its result was true.
async fn read_routes(ctx: &RunContext) {
    loop {
        let asked_ms = ctx.recorder.now_ms();
        if let Ok(routes) = ctx.client.routes(COLLECTION).await {
            record_routes(ctx, Some(asked_ms), &routes);
        }
        sleep(POLL_INTERVAL).await;
    }
}

pub(in crate::chaos::real) fn record_routes(
    ctx: &RunContext,
    asked_ms: Option<u64>,
    routes: &Routes,
) {
    let observed = ObservedRoutes {
        asked_ms,
        seen_ms: ctx.recorder.now_ms(),
        version: routes.version,
        channels: routes.channels.iter().map(servers).collect(),
    };
    ctx.recorder.with(|record| record.routes.push(observed));
}

fn servers(channel: &ChannelRoute) -> Vec<Server> {
    let mut servers = Vec::new();
    for reader in &channel.readers {
        servers.push(Server::new(&reader.node, None));
        for segment in &reader.segments {
            servers.push(Server::new(&segment.node, Some(&segment.id)));
        }
    }
    servers
}

/// The cluster's events show when it registers a run of a worker, and when it declares one dead.
async fn follow_nodes(ctx: &RunContext) {
    let (recorder, mut last) = (&ctx.recorder, 0);
    // For each node, the run that registered last, and whether it is still up.
    let mut registered = BTreeMap::<Text, (u64, bool)>::new();
    loop {
        let mut updates = ctx.client.follow_events();
        while let Some(Ok(event)) = updates.next().await {
            let Some(node) = event.node.filter(|_| event.id > last) else {
                continue;
            };
            last = event.id;
            let cause = match event.message.strip_prefix(&format!("node {node} ")) {
                Some("is up") => DownCause::Replaced,
                Some("is down") => DownCause::Died,
                _ => continue,
            };
            let (node, proposed_ms) = (Text::from(node), recorder.since_start(event.at_ms));
            let (run, is_up) = registered.entry(node.clone()).or_default();
            if std::mem::replace(is_up, cause == DownCause::Replaced) {
                let death = Death {
                    node: node.clone(),
                    proposed_ms,
                    seen_ms: recorder.now_ms(),
                };
                recorder.with(|record| record.deaths.push(death));
                let (node, run) = (node.clone(), *run);
                recorder.note_since(proposed_ms, Event::Down { node, run, cause });
            }
            if *is_up {
                if event.reason != "it is back in touch" {
                    *run = ctx.cluster.run_at(&node, proposed_ms);
                }
                recorder.note_since(proposed_ms, Event::Up { node, run: *run });
            }
        }
        sleep(POLL_INTERVAL).await;
    }
}

async fn follow_leader(ctx: &RunContext) {
    let client = ctx.client.with_timeout(Duration::from_secs(1));
    loop {
        ctx.cluster.reap();
        let members = client.members().await.unwrap_or_default();
        let leader = members.into_iter().find(|m| m.role == MemberRole::Leader);
        let (leader, from_ms) = (leader.map(|member| member.id), ctx.recorder.now_ms());
        if leader != ctx.leader() {
            ctx.recorder
                .with(|record| record.leaders.push(ObservedLeader { from_ms, leader }));
        }
        sleep(POLL_INTERVAL).await;
    }
}
