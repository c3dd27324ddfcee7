//! A valid command of each kind, for mutation to start from.

use crate::model::change::{
    Change, CollectionSpec, Commit, LoadEdit, Manifest, NewSegment, NodeAction, Selection,
};
use crate::model::kv::{self, Comparison, Condition, Delete, Get, KeyRange, LeaseId, Put, Txn};
use crate::model::{Checker, Group, LoadConfig, Setting, Settings, Token};
use crate::state::Command;
use crate::state::tests::{Log, OWNER, TERM, books, name};

pub(in crate::state::tests) fn commands(log: &Log) -> Vec<Command> {
    let books_now = log.state.placement.collection_named(&books()).ok();
    let grant = books_now.and_then(|books| books.slots.get(&OWNER)?.grant());
    let token = grant.map_or(Token(1), |grant| grant.token);
    let commit = Commit {
        collection: books(),
        channel: 0,
        token,
        checkpoint: "k".into(),
        add: vec![(name(&format!("t{}", log.index)), 5), (name("s1"), 5)],
        drop: vec![name("s0")],
        expected: None,
        uses: None,
    };
    let bare = Commit {
        add: vec![],
        drop: vec![],
        ..commit.clone()
    };
    let changes = [collections(), nodes_and_groups(), settings()].concat();
    let changes = changes
        .into_iter()
        .map(|change| Command::Change(Box::new(change)));
    let commits = [commit, bare].map(|commit| Command::Commit(Box::new(commit)));
    let store = store(token, log.state.kv.revision()).map(Command::Kv);
    changes.chain(commits).chain(store).collect()
}

fn load() -> LoadConfig {
    LoadConfig {
        replicas: Some(2),
        groups: Some(vec![name("default"), name("g")]),
    }
}

fn group() -> Group {
    Group {
        requests: 1,
        limits: 2,
        labels: [("a".into(), "b".into())].into(),
        transfer_from: vec![name("default")],
        transfer_to: vec![name("default")],
    }
}

#[rustfmt::skip]
fn collections() -> Vec<Change> {
    let edit = || LoadEdit { inherit: false, set: load() };
    let other = || "shop/a".parse().unwrap();
    let add = ["s0", "s1"].map(|id| NewSegment { name: name(id), channel: 0, rows: 9, uses: Default::default() }).into();
    let moved = |what| Change::Move { collection: books(), what, from: name("a"), to: Some(name("b")) };
    vec![
        Change::CreateDatabase { name: name("shop") },
        Change::AlterDatabase { name: name("default"), edit: edit() },
        Change::DropDatabase { name: name("shop") },
        Change::CreateCollection { name: other(), channels: 2, properties: Default::default() },
        Change::LoadCollection { name: books(), edit: edit() },
        Change::AlterCollection { name: books(), edit: edit(), properties: Default::default() },
        Change::ReleaseCollection { name: other() },
        Change::DropCollection { name: other() },
        Change::EditSegments { collection: books(), add, drop: vec![] },
        Change::EditSegments { collection: books(), add: vec![], drop: vec![name("s0"), name("s1")] },
        Change::TransferReplicas { collection: books(), from: name("default"), to: name("g"), count: 1 },
        moved(Selection::Owner(0)),
        moved(Selection::Reader(0)),
        moved(Selection::Segment(name("s0"))),
        Change::SetCheckpoint { collection: books(), channel: 0, checkpoint: "c".into(), expected: None },
        Change::Unpin { collection: books() },
        Change::SplitChannel { collection: books(), channel: 0 },
        Change::MergeChannels { collection: books(), first: 0, second: 1 },
        Change::CancelResize { collection: books(), channel: 0 },
        Change::Reshard { collection: books(), channels: 3 },
    ]
}

#[rustfmt::skip]
fn nodes_and_groups() -> Vec<Change> {
    let labels = [("a".into(), Some("b".into())), ("c".into(), None)].into();
    vec![
        Change::SetGroup { name: name("g"), group: group() },
        Change::DropGroup { name: name("g") },
        Change::TransferNodes { from: name("default"), to: name("g"), count: 1 },
        Change::Node { name: name("a"), action: NodeAction::Uncordon },
        Change::Node { name: name("a"), action: NodeAction::Label(labels) },
    ]
}

#[rustfmt::skip]
fn settings() -> Vec<Change> {
    let parse = |(key, value): (&str, String)| Setting::parse(key, &value).unwrap();
    let settings = Vec::from(Settings::default().entries().map(parse));
    let spec = CollectionSpec { channels: 2, load: load(), loaded: Some(true), properties: Default::default() };
    let manifest = Manifest {
        settings: settings.clone(),
        groups: [(name("g"), group())].into(),
        databases: [(name("shop"), load())].into(),
        collections: [(books(), spec)].into(),
        services: Some([(name("s"), Default::default())].into()),
    };
    vec![
        Change::PauseBalance { for_ms: Some(5) },
        Change::ResumeBalance,
        Change::Permit { nodes: vec![name("w1")], ttl_ms: 5 },
        Change::Unpermit { nodes: vec![name("w1")] },
        Change::SetChecker { checker: Checker::Balance, enabled: true },
        Change::Configure { settings },
        Change::Apply { manifest },
    ]
}

fn store(token: Token, revision: kv::Revision) -> [kv::Command; 13] {
    let lease = LeaseId::new(1).unwrap();
    let inner = Txn::new()
        .when(Condition::value("a", Comparison::Equal, "b"))
        .then(Delete::new(KeyRange::prefix("k")).with_previous())
        .otherwise(Put::new("b", "a").keep_lease());
    let txn = Txn::new()
        .when(Condition::version(
            KeyRange::between("a", "k"),
            Comparison::Less,
            9,
        ))
        .then(Put::new("a", "b"))
        .then(inner)
        .then(Get::new(KeyRange::all()).at(revision).limit(2))
        .otherwise(Put::new("k", "a").lease(lease));
    let leases = vec![kv::LeaseGrant {
        id: lease,
        granted_at: 1,
    }];
    [
        kv::Command::Put(Put::new("a", "b").with_previous()),
        kv::Command::Put(Put::new("k", "b").lease(lease)),
        kv::Command::Delete(Delete::new(KeyRange::between("a", "b"))),
        kv::Command::Txn(txn.clone()),
        kv::Command::Txn(txn.as_owner("books", 0, token)),
        kv::Command::Compact(revision),
        kv::Command::Grant {
            id: Some(lease),
            ttl_secs: 5,
        },
        kv::Command::Revoke(lease),
        kv::Command::Checkpoint(kv::Checkpoint {
            term: TERM,
            sequence: 1,
            clock_ms: 9,
            idle: leases.clone(),
            idle_since_ms: 5,
            renewed: Vec::new(),
        }),
        kv::Command::Expire { term: TERM, leases },
        kv::Command::Sweep,
        kv::Command::Step { keys: 1 },
        kv::Command::Delete(Delete::new(KeyRange::all())),
    ]
}
