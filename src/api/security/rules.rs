//! The table that the gate goes by: for each path, who may call it and how it fares in overload.

use super::{Need, Role};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rule {
    pub need: Need,
    pub lane: Lane,
}

/// Which limit a call counts against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    /// Raft's traffic and heartbeats: never shed.
    Vital,
    /// Never shed either, since whoever asks restarts a member that fails it. Its answer is at hand.
    Pulse,
    /// gRPC health and metrics, which have a limit of their own so that overload can be seen.
    Probe,
    /// A client's request.
    Call,
    /// A client's stream, which counts until it ends.
    Stream,
}

const fn rule(role: Role, lane: Lane) -> Rule {
    let need = Need::AtLeast(role);
    Rule { need, lane }
}

const OPEN: Rule = Rule {
    need: Need::Nothing,
    lane: Lane::Probe,
};
const PULSE: Rule = Rule {
    need: Need::Nothing,
    lane: Lane::Pulse,
};
const LOOK: Rule = rule(Role::ReadOnly, Lane::Probe);
const READ: Rule = rule(Role::ReadOnly, Lane::Call);
const WATCH: Rule = rule(Role::ReadOnly, Lane::Stream);
const WRITE: Rule = rule(Role::Worker, Lane::Call);
const HEARTBEAT: Rule = rule(Role::Worker, Lane::Vital);
const ADMIN: Rule = rule(Role::Admin, Lane::Call);

pub(crate) const HTTP: &[(&str, Rule)] = &[
    ("/healthz", PULSE),
    ("/readyz", PULSE),
    ("/metrics", LOOK),
    ("/", READ),
    ("/dashboard/page.js", READ),
    ("/dashboard/style.css", READ),
    ("/dashboard/data", READ),
];

/// Each service, and its methods by rule.
type Table = &'static [(&'static str, &'static [(Rule, &'static [&'static str])])];

#[rustfmt::skip]
const GRPC: Table = &[
    (
        "shardwright.v1.Cluster",
        &[
            // Callers find a member with it, so it must answer in overload.
            (LOOK, &["Describe"]),
            (READ, &["GetStatus", "ListMembers"]),
            (ADMIN, &["TransferLeader", "RemoveMember", "Upgrade"]),
            (rule(Role::Admin, Lane::Stream), &["Backup"]),
        ],
    ),
    (
        "shardwright.v1.Placement",
        &[
            (READ, &["GetCheckpoint", "GetCollection", "GetConfig", "ListCheckers", "ListReplicas"]),
            (READ, &["Wait", "Explain"]),
            (WATCH, &["ListNodes", "ListGroups", "ListDatabases", "ListCollections", "ListSegments"]),
            (WATCH, &["ListAssignments", "ListEvents", "GetRoutes"]),
            (WRITE, &["Commit"]),
            (ADMIN, &["CreateDatabase", "AlterDatabase", "DropDatabase", "CreateCollection"]),
            (ADMIN, &["LoadCollection", "AlterCollection", "ReleaseCollection", "DropCollection"]),
            (ADMIN, &["EditSegments", "TransferReplicas", "SetGroup", "DropGroup", "TransferNodes"]),
            (ADMIN, &["DrainNode", "UndrainNode", "CordonNode", "UncordonNode", "RemoveNode"]),
            (ADMIN, &["LabelNode", "MoveAssignments", "Unpin", "PauseBalance", "ResumeBalance"]),
            (ADMIN, &["SetChecker", "SetConfig", "Apply"]),
        ],
    ),
    ("shardwright.v1.Workers", &[(HEARTBEAT, &["Attach"])]),
    (
        "shardwright.store.v1.Store",
        &[
            (READ, &["Read", "InspectLease"]),
            (WATCH, &["Watch"]),
            (WRITE, &["Write"]),
            (HEARTBEAT, &["RenewLease"]),
            (ADMIN, &["Compact"]),
        ],
    ),
    (
        "etcdserverpb.KV",
        &[
            // The handler refuses a read-only caller's transaction if it holds a write.
            (READ, &["Range", "Txn"]),
            (WRITE, &["Put", "DeleteRange"]),
            (ADMIN, &["Compact"]),
        ],
    ),
    ("etcdserverpb.Watch", &[(WATCH, &["Watch"])]),
    (
        "etcdserverpb.Lease",
        &[
            (READ, &["LeaseTimeToLive", "LeaseLeases"]),
            (WRITE, &["LeaseGrant", "LeaseRevoke"]),
            (HEARTBEAT, &["LeaseKeepAlive"]),
        ],
    ),
    // Its message is the credential, and it does nothing but check that.
    ("etcdserverpb.Auth", &[(OPEN, &["Authenticate"])]),
    ("etcdserverpb.Cluster", &[(READ, &["MemberList"])]),
    ("etcdserverpb.Maintenance", &[(READ, &["Status"])]),
    ("grpc.health.v1.Health", &[(OPEN, &["Check", "Watch"])]),
    ("grpc.reflection.v1.ServerReflection", &[(WATCH, &["ServerReflectionInfo"])]),
    ("grpc.reflection.v1alpha.ServerReflection", &[(WATCH, &["ServerReflectionInfo"])]),
];

pub(crate) fn of_service(service: &str) -> impl Iterator<Item = (&'static str, Rule)> {
    let rows = GRPC.iter().filter(move |(name, _)| *name == service);
    rows.flat_map(|(_, rules)| rules.iter())
        .flat_map(|&(rule, methods)| methods.iter().map(move |&method| (method, rule)))
}

/// A method that the table leaves out is for members alone.
pub(crate) fn of_other_methods(service: &str) -> Rule {
    match service.starts_with("shardwright.peer.") {
        true => rule(Role::Peer, Lane::Vital),
        false => rule(Role::Peer, Lane::Call),
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use prost_types::FileDescriptorSet;

    use super::*;

    #[test]
    fn every_public_rpc_has_one_rule_and_a_streams_rule_counts_it_to_its_end() {
        let descriptors: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
        let files = FileDescriptorSet::decode(descriptors).unwrap().file;
        for file in files
            .iter()
            .filter(|file| !file.package().starts_with("shardwright.peer."))
        {
            for service in &file.service {
                let name = format!("{}.{}", file.package(), service.name());
                for method in &service.method {
                    let rules: Vec<_> = of_service(&name)
                        .filter(|(m, _)| *m == method.name())
                        .collect();
                    let [(_, rule)] = rules[..] else {
                        panic!("{name}/{} needs exactly one row in `GRPC`", method.name());
                    };
                    assert!(
                        !method.server_streaming() || rule.lane != Lane::Call,
                        "{method:?}"
                    );
                }
            }
        }
    }
}
