//! Converts gRPC requests to the changes that go into the log, and validates their names.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::v1::{self as pb, move_assignments_request::What};
use crate::model::change::{
    Change, CollectionSpec, Commit, LoadEdit, Manifest, NewSegment, NodeAction, Selection,
    ServiceSpec,
};
use crate::model::{
    Amounts, Checker, Error, Group, LoadConfig, Name, Properties, RequestId, Setting, Token, limits,
};

const DEFAULT_PERMIT_TTL_MS: u64 = 600_000;

/// A request for one change of placement.
pub(crate) trait ChangeRequest {
    fn into_change(self) -> Result<(pb::ChangeOptions, Change), Error>;
}

macro_rules! changes {
    ($($request:ident { $($field:ident),* } => $change:expr;)*) => {$(
        impl ChangeRequest for pb::$request {
            fn into_change(self) -> Result<(pb::ChangeOptions, Change), Error> {
                let Self { options, $($field),* } = self;
                Ok((options.unwrap_or_default(), $change))
            }
        }
    )*};
}

changes! {
    CreateDatabaseRequest { name } => Change::CreateDatabase { name: database(&name)? };
    AlterDatabaseRequest { name, load, inherit } =>
        Change::AlterDatabase { name: database(&name)?, edit: edit(load, inherit)? };
    DropDatabaseRequest { name } => Change::DropDatabase { name: database(&name)? };
    CreateCollectionRequest { name, channels, properties } => Change::CreateCollection {
        name: name.parse()?, channels, properties: Properties::from_request(properties)?.without_defaults(),
    };
    LoadCollectionRequest { name, load, inherit } =>
        Change::LoadCollection { name: name.parse()?, edit: edit(load, inherit)? };
    AlterCollectionRequest { name, load, inherit, properties } => Change::AlterCollection {
        name: name.parse()?, edit: edit(load, inherit)?, properties: Properties::from_request(properties)?,
    };
    ReleaseCollectionRequest { name } => Change::ReleaseCollection { name: name.parse()? };
    DropCollectionRequest { name } => Change::DropCollection { name: name.parse()? };
    EditSegmentsRequest { collection, add, drop } => edit_segments(&collection, add, &drop)?;
    TransferReplicasRequest { collection, from, to, count } => Change::TransferReplicas {
        collection: collection.parse()?, from: group(&from)?, to: group(&to)?, count,
    };
    SetGroupRequest { name, config } =>
        Change::SetGroup { name: group(&name)?, group: group_config(config.unwrap_or_default())? };
    DropGroupRequest { name } => Change::DropGroup { name: group(&name)? };
    TransferNodesRequest { from, to, count } =>
        Change::TransferNodes { from: group(&from)?, to: group(&to)?, count };
    LabelNodeRequest { node, set, remove } =>
        Change::Node { name: Name::parse("node", &node)?, action: label(set, remove)? };
    MoveAssignmentsRequest { collection, what, from, to } => Change::Move {
        collection: collection.parse()?,
        what: selection(what)?,
        from: Name::parse("node", &from)?,
        to: to.map(|to| Name::parse("node", &to)).transpose()?,
    };
    SetCheckpointRequest { collection, channel, checkpoint, expected_version } => Change::SetCheckpoint {
        collection: collection.parse()?, channel, checkpoint: checked(checkpoint)?, expected: expected_version,
    };
    SplitChannelRequest { collection, channel } => Change::SplitChannel { collection: collection.parse()?, channel };
    MergeChannelsRequest { collection, first, second } =>
        Change::MergeChannels { collection: collection.parse()?, first, second };
    CancelResizeRequest { collection, channel } => Change::CancelResize { collection: collection.parse()?, channel };
    ReshardCollectionRequest { name, channels } => Change::Reshard { collection: name.parse()?, channels };
    PermitNodesRequest { nodes, ttl_ms } =>
        Change::Permit { nodes: node_names(&nodes)?, ttl_ms: ttl_ms.unwrap_or(DEFAULT_PERMIT_TTL_MS) };
    UnpermitNodesRequest { nodes } => Change::Unpermit { nodes: node_names(&nodes)? };
    SetServiceRequest { name, config } =>
        Change::SetService { name: service(&name)?, spec: service_spec(config.unwrap_or_default())? };
    UnpinRequest { collection } => Change::Unpin { collection: collection.parse()? };
    PauseBalanceRequest { for_ms } => Change::PauseBalance { for_ms };
    ResumeBalanceRequest {} => Change::ResumeBalance;
    SetCheckerRequest { name, enabled } =>
        Change::SetChecker { checker: Checker::parse(&name)?, enabled };
    SetConfigRequest { settings } => Change::Configure { settings: parse_settings(&settings)? };
    ApplyRequest { settings, groups, databases, collections, services } => Change::Apply {
        manifest: Manifest {
            settings: parse_settings(&settings)?,
            groups: entries(groups, group, group_config)?,
            databases: entries(databases, database, load_config)?,
            collections: entries(collections, str::parse, collection_spec)?,
            services: Some(entries(services, service, service_spec)?).filter(|all| !all.is_empty()),
        },
    };
}

impl ChangeRequest for (pb::NodeRequest, NodeAction) {
    fn into_change(self) -> Result<(pb::ChangeOptions, Change), Error> {
        let (pb::NodeRequest { options, node }, action) = self;
        let name = Name::parse("node", &node)?;
        Ok((options.unwrap_or_default(), Change::Node { name, action }))
    }
}

impl From<pb::RequestId> for RequestId {
    fn from(id: pb::RequestId) -> Self {
        Self {
            client: id.client,
            sequence: id.sequence,
            seen: id.seen,
        }
    }
}

impl TryFrom<pb::CommitRequest> for Commit {
    type Error = Error;

    fn try_from(request: pb::CommitRequest) -> Result<Self, Error> {
        check_segment_count(request.add.len() + request.drop.len())?;
        let (mut add, mut uses) = (Vec::new(), BTreeMap::new());
        for new in request.add {
            let name = Name::parse("segment", &new.id)?;
            if !new.uses.is_empty() {
                uses.insert(name.clone(), Amounts::parse(new.uses)?);
            }
            add.push((name, new.rows));
        }
        Ok(Self {
            collection: request.collection.parse()?,
            channel: request.channel,
            token: Token(request.token),
            add,
            drop: names("segment", &request.drop)?,
            checkpoint: checked(request.checkpoint)?,
            expected: None,
            uses: (!uses.is_empty()).then_some(uses),
        })
    }
}

fn checked(checkpoint: Bytes) -> Result<Bytes, Error> {
    let what = "bytes in the checkpoint";
    limits::check(what, checkpoint.len(), limits::CHECKPOINT_BYTES).map(|()| checkpoint)
}

fn database(name: &str) -> Result<Name, Error> {
    Name::parse("database", name)
}

fn group(name: &str) -> Result<Name, Error> {
    Name::parse("group", name)
}

fn service(name: &str) -> Result<Name, Error> {
    Name::parse("service", name)
}

fn service_spec(config: pb::ServiceConfig) -> Result<ServiceSpec, Error> {
    let max_unavailable = config.max_unavailable.map(|budget| budget.parse());
    Ok(ServiceSpec {
        max_unavailable: max_unavailable.transpose()?,
    })
}

fn node_names(nodes: &[String]) -> Result<Vec<Name>, Error> {
    limits::check("nodes", nodes.len(), limits::NODES)?;
    names("node", nodes)
}

fn names(what: &str, names: &[String]) -> Result<Vec<Name>, Error> {
    names.iter().map(|name| Name::parse(what, name)).collect()
}

/// Two spellings of one name, such as `c` and `default/c`, must not silently become one entry.
fn entries<K: Ord, V, W>(
    wire: BTreeMap<String, W>,
    key: fn(&str) -> Result<K, Error>,
    value: fn(W) -> Result<V, Error>,
) -> Result<BTreeMap<K, V>, Error> {
    let mut entries = BTreeMap::new();
    for (name, wire) in wire {
        if entries.insert(key(&name)?, value(wire)?).is_some() {
            return Err(Error::invalid(format!(
                "{name} is named twice: keep one entry"
            )));
        }
    }
    Ok(entries)
}

fn load_config(load: pb::LoadConfig) -> Result<LoadConfig, Error> {
    let groups = load
        .groups
        .map(|groups| names("group", &groups.names))
        .transpose()?;
    Ok(LoadConfig {
        replicas: load.replicas,
        groups,
    })
}

fn edit(load: Option<pb::LoadConfig>, inherit: bool) -> Result<LoadEdit, Error> {
    Ok(LoadEdit {
        inherit,
        set: load_config(load.unwrap_or_default())?,
    })
}

fn collection_spec(config: pb::CollectionConfig) -> Result<CollectionSpec, Error> {
    let load = load_config(config.load.unwrap_or_default())?;
    Ok(CollectionSpec {
        channels: config.channels,
        load,
        loaded: config.loaded,
        properties: Properties::from_request(config.properties)?.without_defaults(),
    })
}

fn group_config(config: pb::GroupConfig) -> Result<Group, Error> {
    Ok(Group {
        requests: config.requests,
        limits: config.limits,
        labels: config.labels,
        transfer_from: names("group", &config.transfer_from)?,
        transfer_to: names("group", &config.transfer_to)?,
    })
}

fn check_segment_count(count: usize) -> Result<(), Error> {
    limits::check("segments in one change", count, limits::SEGMENTS_PER_CHANGE)
}

fn edit_segments(
    collection: &str,
    add: Vec<pb::Segment>,
    drop: &[String],
) -> Result<Change, Error> {
    check_segment_count(add.len() + drop.len())?;
    let new = |pb::Segment {
                   id,
                   channel,
                   rows,
                   uses,
               }| {
        Ok(NewSegment {
            uses: Amounts::parse(uses)?,
            name: Name::parse("segment", &id)?,
            channel,
            rows,
        })
    };
    Ok(Change::EditSegments {
        collection: collection.parse()?,
        add: add.into_iter().map(new).collect::<Result<_, Error>>()?,
        drop: names("segment", drop)?,
    })
}

fn label(set: BTreeMap<String, String>, remove: Vec<String>) -> Result<NodeAction, Error> {
    if let Some(key) = remove.iter().find(|key| set.contains_key(*key)) {
        return Err(Error::invalid(format!(
            "the label {key:?} is both set and removed: ask for one"
        )));
    }
    let set = set.into_iter().map(|(key, value)| (key, Some(value)));
    Ok(NodeAction::Label(
        set.chain(remove.into_iter().map(|key| (key, None)))
            .collect(),
    ))
}

fn selection(what: Option<What>) -> Result<Selection, Error> {
    match what {
        Some(What::Owner(channel)) => Ok(Selection::Owner(channel)),
        Some(What::Reader(channel)) => Ok(Selection::Reader(channel)),
        Some(What::Segment(id)) => Name::parse("segment", &id).map(Selection::Segment),
        Some(What::All(true)) => Ok(Selection::All),
        Some(What::All(false)) | None => Err(Error::invalid(
            "say what to move: an owner, a reader, a segment, or all",
        )),
    }
}

fn parse_settings(settings: &BTreeMap<String, String>) -> Result<Vec<Setting>, Error> {
    settings
        .iter()
        .map(|(key, value)| Setting::parse(key, value))
        .collect()
}
