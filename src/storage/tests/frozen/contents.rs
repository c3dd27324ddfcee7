//! Describes a state as `contents.txt` does. Messages for people are left out, because they may be reworded.

use crate::model::kv::{Get, KeyRange};
use crate::model::{LoadConfig, Name};
use crate::state::State;
use crate::state::kv::Budget;
use crate::state::placement::{ChannelVersion, Collection, NodeId, NodeSet, Pin, Placement};

pub(super) fn of(state: &State) -> String {
    let placement = &state.placement;
    let mut lines = cluster(placement);
    for one in placement.collections.values() {
        lines.extend(collection(placement, one));
    }
    lines.extend(store(state));
    lines.join("\n") + "\n"
}

fn load(config: &LoadConfig) -> String {
    format!("replicas {:?} in {:?}", config.replicas, config.groups)
}

#[rustfmt::skip]
fn cluster(placement: &Placement) -> Vec<String> {
    let (meta, s) = (&placement.meta, &placement.meta.settings);
    let mut lines = vec![
        format!("lease {} (was {:?}), join window {}, release delay {}", s.lease_ms, meta.former_lease_ms, s.join_window_ms, s.release_delay_ms),
        format!("replicas {} in {:?}, balancer {}, loads {}", s.replicas, s.groups, s.balancer.name(), s.max_loads_per_node),
        format!("kv quota {}, history {}", s.kv_quota, s.kv_history),
        format!("paused until {:?}, disabled {:?}", meta.balance_paused.as_ref().map(|pause| pause.until_ms), meta.disabled_checkers),
        format!("last token {}, {} events", meta.last_token, placement.events.len()),
    ];
    lines.extend(placement.nodes.values().map(|node| {
        let spec = &node.spec;
        let flags = [("data", spec.roles.data), ("query", spec.roles.query), ("cordoned", node.cordoned), ("drained", node.drained), ("stopping", node.stopping)];
        let flags: Vec<_> = flags.iter().filter(|flag| flag.1).map(|flag| flag.0).collect();
        format!(
            "node {} at {}: {:?} as {}, {}, capacity {}, max rows {:?}, group {:?}, {:?}",
            spec.name, spec.address, node.status, node.incarnation.0, flags.join(" "), spec.capacity, spec.max_rows, node.group, spec.labels
        )
    }));
    lines.extend(placement.groups.iter().map(|(name, g)| {
        format!("group {name}: {} to {} nodes with {:?}, from {:?}, to {:?}", g.requests, g.limits, g.labels, g.transfer_from, g.transfer_to)
    }));
    lines.extend(placement.databases.iter().map(|(name, config)| format!("database {name}: {}", load(config))));
    lines
}

#[rustfmt::skip]
fn collection(placement: &Placement, collection: &Collection) -> Vec<String> {
    let name = |node: NodeId| placement.nodes[&node].name().clone();
    let names = |set: &NodeSet| set.iter().map(name).collect::<Vec<Name>>();
    let describe = |at: &ChannelVersion| format!("version {} at {:?}", at.version, at.checkpoint);
    let info = &collection.info;
    let mut lines = vec![format!("collection {}: {} channels, loaded {}, {}", info.name, info.channels, info.loaded, load(&info.load))];
    lines.extend(collection.channel_versions.iter().map(|(channel, latest)| format!("  channel {channel}: {}", describe(latest))));
    lines.extend(collection.segments.iter().map(|((channel, _), s)| {
        format!("  segment {} of channel {channel}: {} rows, versions {} to {:?}", s.name, s.rows, s.added, s.dropped)
    }));
    lines.extend(collection.replicas.values().map(|r| {
        format!("  replica {} in {}: retiring {}, sets {:?}, former {:?}", r.id.0, r.group, r.retiring, r.sets().map(names), names(&r.former))
    }));
    lines.extend(collection.routes.iter().map(|((replica, channel), route)| {
        let [current, next] = [&route.current, &route.next].map(|step| step.as_ref().map_or("none".into(), describe));
        format!("  route of channel {channel} in replica {}: {current}, then {next}", replica.0)
    }));
    lines.extend(collection.slots.iter().map(|(&item, slot)| {
        let mut parts: Vec<_> = slot.assignments.iter().map(|a| {
            let grant = a.grant.as_ref().map(|grant| format!(" under token {} as {}", grant.token, grant.incarnation.0));
            format!("{:?} on {}{}", a.phase, name(a.node), grant.unwrap_or_default())
        }).collect();
        parts.extend(slot.last.as_ref().map(|last| format!("last on {}", name(last.node))));
        parts.extend(slot.pin.map(|pin| match pin {
            Pin::To(node) => format!("pinned to {}", name(node)),
            Pin::AwayFrom(node) => format!("pinned away from {}", name(node)),
        }));
        parts.extend(slot.failure.as_ref().map(|failure| format!("failed with {:?}", failure.error)));
        let segment = collection.segment(item).map(|segment| format!(" {}", segment.name));
        format!("  {}{} of channel {}: {}", item.kind(), segment.unwrap_or_default(), item.channel(), parts.join(", "))
    }));
    lines
}

#[rustfmt::skip]
fn store(state: &State) -> Vec<String> {
    let kv = &state.kv;
    let mut lines = Vec::from_iter(kv.lease_changes(&Default::default()).filter_map(|(id, lease)| {
        Some(format!("kv lease {}: {} s, keys {:?}", id.get(), lease?.ttl_secs, kv.lease_keys(id, &mut { Budget::FULL }).unwrap()))
    }));
    for revision in kv.compacted()..=kv.revision() {
        let mut budget = Budget::FULL;
        let page = kv.get(&Get::new(KeyRange::all()).at(revision), &mut budget).unwrap();
        let entries: Vec<_> = page.entries.iter().map(|e| {
            format!("{}={} ({} {} {})", e.key.escape_ascii(), e.value.escape_ascii(), e.create_revision, e.mod_revision, e.version)
        }).collect();
        lines.push(format!("revision {revision}: {}", entries.join(", ")));
    }
    lines
}
