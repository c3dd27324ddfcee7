//! For each path, the role that it requires and the limit that it counts against.

use super::{Access, Role};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rule {
    pub access: Access,
    pub class: TrafficClass,
}

/// Which limit a call counts against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TrafficClass {
    /// Raft's traffic and heartbeats: never shed.
    Critical,
    /// `/healthz` and `/readyz`. Never shed, because an orchestrator restarts a member that fails them, and they are
    /// cheap.
    Liveness,
    /// gRPC health and metrics, which have a limit of their own so that overload can be seen.
    Probe,
    /// A client's request.
    Call,
    /// A client's stream, which counts until it ends.
    Stream,
}

const fn rule(role: Role, class: TrafficClass) -> Rule {
    let access = Access::AtLeast(role);
    Rule { access, class }
}

const OPEN: Rule = Rule {
    access: Access::Public,
    class: TrafficClass::Probe,
};
const LIVENESS: Rule = Rule {
    access: Access::Public,
    class: TrafficClass::Liveness,
};
const PROBE: Rule = rule(Role::ReadOnly, TrafficClass::Probe);
const READ: Rule = rule(Role::ReadOnly, TrafficClass::Call);
const WATCH: Rule = rule(Role::ReadOnly, TrafficClass::Stream);
const WRITE: Rule = rule(Role::Worker, TrafficClass::Call);
/// For a call that may wait without end for a lock.
const WAITING_WRITE: Rule = rule(Role::Worker, TrafficClass::Stream);
const HEARTBEAT: Rule = rule(Role::Worker, TrafficClass::Critical);
/// For a `Change`, which `apply` checks against the limits of the credential.
const ADMIN: Rule = rule(Role::Admin, TrafficClass::Call);
/// For any other change, which no limited credential may make.
const CLUSTER_ADMIN: Rule = Rule {
    access: Access::Unlimited(Role::Admin),
    class: TrafficClass::Call,
};
const BACKUP: Rule = Rule {
    class: TrafficClass::Stream,
    ..CLUSTER_ADMIN
};

pub(crate) const HTTP: &[(&str, Rule)] = &[
    ("/healthz", LIVENESS),
    ("/readyz", LIVENESS),
    ("/livez", LIVENESS),
    ("/health", OPEN),
    ("/version", OPEN),
    ("/metrics", PROBE),
    ("/", READ),
    ("/dashboard/page.js", READ),
    ("/dashboard/style.css", READ),
    ("/dashboard/data", READ),
    ("/dashboard/view", READ),
    ("/dashboard/dom.js", READ),
    ("/dashboard/parts.js", READ),
    ("/dashboard/address.js", READ),
    ("/dashboard/freshness.js", READ),
    ("/dashboard/overview.js", READ),
    ("/dashboard/nodes.js", READ),
    ("/dashboard/collections.js", READ),
    ("/dashboard/services.js", READ),
    ("/dashboard/activity.js", READ),
];

/// Each service, and its methods by rule.
type Table = &'static [(&'static str, &'static [(Rule, &'static [&'static str])])];

#[rustfmt::skip]
const GRPC: Table = &[
    (
        "shardwright.v1.Cluster",
        &[
            // Clients use it to find a member, so it must work in overload.
            (PROBE, &["Describe"]),
            (READ, &["GetStatus", "ListMembers"]),
            (CLUSTER_ADMIN, &["TransferLeader", "RemoveMember", "Upgrade"]),
            (BACKUP, &["Backup"]),
        ],
    ),
    (
        "shardwright.v1.Placement",
        &[
            (READ, &["GetCheckpoint", "GetCollection", "GetConfig", "ListCheckers", "ListReplicas"]),
            (READ, &["ListServices", "Wait", "Explain", "ExplainLoss"]),
            (WATCH, &["ListNodes", "ListGroups", "ListDatabases", "ListCollections", "ListSegments"]),
            (WATCH, &["ListAssignments", "ListEvents", "GetRoutes"]),
            (WATCH, &["ListChannels"]),
            (WATCH, &["ListHistory", "ListAssignmentsAt"]),
            (WRITE, &["Commit", "ReportUsage", "CommitIf"]),
            (ADMIN, &["SetCheckpoint"]),
            (ADMIN, &["SplitChannel", "MergeChannels", "CancelResize", "ReshardCollection"]),
            (ADMIN, &["CreateDatabase", "AlterDatabase", "DropDatabase", "CreateCollection"]),
            (ADMIN, &["LoadCollection", "AlterCollection", "ReleaseCollection", "DropCollection"]),
            (ADMIN, &["EditSegments", "TransferReplicas", "SetGroup", "DropGroup", "TransferNodes"]),
            (ADMIN, &["DrainNode", "UndrainNode", "CordonNode", "UncordonNode", "RemoveNode"]),
            (ADMIN, &["PermitNodes", "UnpermitNodes", "SetService"]),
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
            (CLUSTER_ADMIN, &["Compact"]),
        ],
    ),
    (
        "etcdserverpb.KV",
        &[
            // The handler refuses a read-only caller's transaction if it holds a write.
            (READ, &["Range", "Txn"]),
            (WATCH, &["RangeStream"]),
            (WRITE, &["Put", "DeleteRange"]),
            (CLUSTER_ADMIN, &["Compact"]),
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
    // `Authenticate` is public, because the request carries the credential, and the call only checks it.
    ("etcdserverpb.Auth", &[(OPEN, &["Authenticate"]), (READ, &["AuthStatus"])]),
    ("etcdserverpb.Cluster", &[(READ, &["MemberList"])]),
    (
        "etcdserverpb.Maintenance",
        &[
            (READ, &["Status", "Alarm"]),
            (CLUSTER_ADMIN, &["Defragment", "Hash", "HashKV", "MoveLeader"]),
            (BACKUP, &["Snapshot"]),
        ],
    ),
    ("v3lockpb.Lock", &[(WAITING_WRITE, &["Lock"]), (WRITE, &["Unlock"])]),
    (
        "v3electionpb.Election",
        &[
            (READ, &["Leader"]),
            (WATCH, &["Observe"]),
            (WAITING_WRITE, &["Campaign"]),
            (WRITE, &["Proclaim", "Resign"]),
        ],
    ),
    ("grpc.health.v1.Health", &[(OPEN, &["Check", "Watch"])]),
    ("grpc.reflection.v1.ServerReflection", &[(WATCH, &["ServerReflectionInfo"])]),
    ("grpc.reflection.v1alpha.ServerReflection", &[(WATCH, &["ServerReflectionInfo"])]),
];

pub(crate) fn of_service(service: &str) -> impl Iterator<Item = (&'static str, Rule)> {
    let rows = GRPC.iter().filter(move |(name, _)| *name == service);
    rows.flat_map(|(_, rules)| rules.iter())
        .flat_map(|&(rule, methods)| methods.iter().map(move |&method| (method, rule)))
}

/// A method that is not in the table requires the role `peer`.
pub(crate) fn of_other_methods(service: &str) -> Rule {
    match service.starts_with("shardwright.peer.") {
        true => rule(Role::Peer, TrafficClass::Critical),
        false => rule(Role::Peer, TrafficClass::Call),
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use prost_types::FileDescriptorSet;

    use super::*;

    #[test]
    fn every_public_rpc_has_one_rule_and_no_stream_is_counted_as_a_call() {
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
                        !method.server_streaming() || rule.class != TrafficClass::Call,
                        "{method:?}"
                    );
                }
            }
        }
    }
}
