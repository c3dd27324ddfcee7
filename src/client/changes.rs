//! The calls that change something.

use std::collections::BTreeMap;
use std::time::Duration;

use super::call::rpc;
use super::{Changed, Client, Commit, GroupOptions, LoadOptions, Manifest, NewSegment, Selection};
use crate::model::Error;
use crate::wire::v1 as pb;

/// Makes a change: `change!(client, Method, method, Request { field, field: value })`.
macro_rules! change {
    ($client:ident, $name:ident, $method:ident, $request:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {{
        let (request, dry_run) = (pb::$request { options: None, $($field $(: $value)?),* }, $client.dry_run);
        let rpc = rpc!(placement, Placement / $name, $method);
        let answer = $client.write(rpc, request, $client.change_attempts(), move |request, id| {
            request.options = Some(pb::ChangeOptions { request_id: Some(id), dry_run })
        });
        crate::wire::FromWire::from_wire(answer.await?)
    }};
}

/// Changes of placement. Each returns once it is committed, and takes effect whole or not at all.
/// [`Client::wait`] waits for its effect, and [`Client::dry_run`] previews it.
impl Client {
    /// Creates a database.
    pub async fn create_database(&self, name: &str) -> Result<Changed, Error> {
        change!(
            self,
            CreateDatabase,
            create_database,
            CreateDatabaseRequest { name: name.into() }
        )
    }

    /// Changes a database's level of the load configuration.
    pub async fn alter_database(&self, name: &str, load: LoadOptions) -> Result<Changed, Error> {
        let (name, inherit, load) = (name.into(), load.inherit, Some(load.into_wire()));
        change!(
            self,
            AlterDatabase,
            alter_database,
            AlterDatabaseRequest {
                name,
                load,
                inherit
            }
        )
    }

    /// Drops an empty database.
    pub async fn drop_database(&self, name: &str) -> Result<Changed, Error> {
        change!(
            self,
            DropDatabase,
            drop_database,
            DropDatabaseRequest { name: name.into() }
        )
    }

    /// Creates the collection `C` or `DB/C`, whose channels then get owners.
    pub async fn create_collection(&self, name: &str, channels: u32) -> Result<Changed, Error> {
        let name = name.into();
        change!(
            self,
            CreateCollection,
            create_collection,
            CreateCollectionRequest { name, channels }
        )
    }

    /// Gives a collection replicas, or changes those that it has while they serve.
    pub async fn load_collection(&self, name: &str, load: LoadOptions) -> Result<Changed, Error> {
        let (name, inherit, load) = (name.into(), load.inherit, Some(load.into_wire()));
        change!(
            self,
            LoadCollection,
            load_collection,
            LoadCollectionRequest {
                name,
                load,
                inherit
            }
        )
    }

    /// Changes a collection's own level of the load configuration, whether it is loaded or not.
    pub async fn alter_collection(&self, name: &str, load: LoadOptions) -> Result<Changed, Error> {
        let (name, inherit, load) = (name.into(), load.inherit, Some(load.into_wire()));
        change!(
            self,
            AlterCollection,
            alter_collection,
            AlterCollectionRequest {
                name,
                load,
                inherit
            }
        )
    }

    /// Releases all of a collection's replicas. Its owners stay.
    pub async fn release_collection(&self, name: &str) -> Result<Changed, Error> {
        let name = name.into();
        change!(
            self,
            ReleaseCollection,
            release_collection,
            ReleaseCollectionRequest { name }
        )
    }

    /// Drops a collection, with its segments and checkpoints.
    pub async fn drop_collection(&self, name: &str) -> Result<Changed, Error> {
        change!(
            self,
            DropCollection,
            drop_collection,
            DropCollectionRequest { name: name.into() }
        )
    }

    /// Adds and drops segments in one commit, which each route shows all at once.
    pub async fn edit_segments(
        &self,
        collection: &str,
        add: Vec<NewSegment>,
        drop: Vec<String>,
    ) -> Result<Changed, Error> {
        let add = add
            .into_iter()
            .map(|NewSegment { id, channel, rows }| pb::Segment { id, channel, rows });
        let (collection, add) = (collection.into(), add.collect());
        change!(
            self,
            EditSegments,
            edit_segments,
            EditSegmentsRequest {
                collection,
                add,
                drop
            }
        )
    }

    /// Moves `count` of a collection's replicas from one group to another.
    pub async fn transfer_replicas(
        &self,
        collection: &str,
        from: &str,
        to: &str,
        count: u32,
    ) -> Result<Changed, Error> {
        let (collection, from, to) = (collection.into(), from.into(), to.into());
        change!(
            self,
            TransferReplicas,
            transfer_replicas,
            TransferReplicasRequest {
                collection,
                from,
                to,
                count
            }
        )
    }

    /// Creates a group, or replaces its configuration.
    pub async fn set_group(&self, name: &str, group: GroupOptions) -> Result<Changed, Error> {
        let (name, config) = (name.into(), Some(group.into_wire()));
        change!(self, SetGroup, set_group, SetGroupRequest { name, config })
    }

    /// Drops a group that nothing names.
    pub async fn drop_group(&self, name: &str) -> Result<Changed, Error> {
        change!(
            self,
            DropGroup,
            drop_group,
            DropGroupRequest { name: name.into() }
        )
    }

    /// Moves `count` nodes between groups, by rewriting the requests and limits of both.
    pub async fn transfer_nodes(&self, from: &str, to: &str, count: u32) -> Result<Changed, Error> {
        let (from, to) = (from.into(), to.into());
        change!(
            self,
            TransferNodes,
            transfer_nodes,
            TransferNodesRequest { from, to, count }
        )
    }

    /// Moves everything off a node, and gives it nothing until it is undrained.
    pub async fn drain_node(&self, node: &str) -> Result<Changed, Error> {
        change!(
            self,
            DrainNode,
            drain_node,
            NodeRequest { node: node.into() }
        )
    }

    /// Ends a drain.
    pub async fn undrain_node(&self, node: &str) -> Result<Changed, Error> {
        change!(
            self,
            UndrainNode,
            undrain_node,
            NodeRequest { node: node.into() }
        )
    }

    /// Gives a node nothing new, and leaves it what it has.
    pub async fn cordon_node(&self, node: &str) -> Result<Changed, Error> {
        change!(
            self,
            CordonNode,
            cordon_node,
            NodeRequest { node: node.into() }
        )
    }

    /// Ends a cordon.
    pub async fn uncordon_node(&self, node: &str) -> Result<Changed, Error> {
        change!(
            self,
            UncordonNode,
            uncordon_node,
            NodeRequest { node: node.into() }
        )
    }

    /// Dismisses a node and forgets it.
    pub async fn remove_node(&self, node: &str) -> Result<Changed, Error> {
        change!(
            self,
            RemoveNode,
            remove_node,
            NodeRequest { node: node.into() }
        )
    }

    /// Sets and removes labels of a node. The edits outlast its restarts.
    pub async fn label_node(
        &self,
        node: &str,
        set: &[(&str, &str)],
        remove: &[&str],
    ) -> Result<Changed, Error> {
        let (node, set) = (node.into(), owned(set));
        let remove = remove.iter().map(|&key| key.into()).collect();
        change!(
            self,
            LabelNode,
            label_node,
            LabelNodeRequest { node, set, remove }
        )
    }

    /// Moves what `from` holds to `to`, or to a node of the planner's choice, and pins it there.
    pub async fn move_assignments(
        &self,
        collection: &str,
        what: Selection,
        from: &str,
        to: Option<&str>,
    ) -> Result<Changed, Error> {
        use pb::move_assignments_request::What;
        let what = Some(match what {
            Selection::Owner(channel) => What::Owner(channel),
            Selection::Reader(channel) => What::Reader(channel),
            Selection::Segment(id) => What::Segment(id),
            Selection::All => What::All(true),
        });
        let (collection, from, to) = (collection.into(), from.into(), to.map(Into::into));
        change!(
            self,
            MoveAssignments,
            move_assignments,
            MoveAssignmentsRequest {
                collection,
                what,
                from,
                to
            }
        )
    }

    /// Hands a collection's moved items back to the balancer.
    pub async fn unpin(&self, collection: &str) -> Result<Changed, Error> {
        change!(
            self,
            Unpin,
            unpin,
            UnpinRequest {
                collection: collection.into()
            }
        )
    }

    /// Holds balancing moves back, for a time or until resumed. Recovery and drains go on.
    pub async fn pause_balance(&self, duration: Option<Duration>) -> Result<Changed, Error> {
        let for_ms = duration.map(|duration| duration.as_millis().try_into().unwrap_or(u64::MAX));
        change!(
            self,
            PauseBalance,
            pause_balance,
            PauseBalanceRequest { for_ms }
        )
    }

    /// Ends a pause.
    pub async fn resume_balance(&self) -> Result<Changed, Error> {
        change!(self, ResumeBalance, resume_balance, ResumeBalanceRequest {})
    }

    /// Turns one of the leader's checkers on or off.
    pub async fn set_checker(&self, name: &str, enabled: bool) -> Result<Changed, Error> {
        change!(
            self,
            SetChecker,
            set_checker,
            SetCheckerRequest {
                name: name.into(),
                enabled
            }
        )
    }

    /// Changes settings, such as `("lease", "3s")`, in one commit.
    pub async fn set_config(&self, settings: &[(&str, &str)]) -> Result<Changed, Error> {
        change!(
            self,
            SetConfig,
            set_config,
            SetConfigRequest {
                settings: owned(settings)
            }
        )
    }

    /// Brings about all of a manifest in one commit.
    pub async fn apply(&self, manifest: Manifest) -> Result<Changed, Error> {
        let collections = manifest.collections.into_iter().map(|(name, collection)| {
            let (channels, loaded) = (collection.channels, collection.loaded);
            (
                name,
                pb::CollectionConfig {
                    channels,
                    load: Some(collection.load.into_wire()),
                    loaded,
                },
            )
        });
        change!(
            self,
            Apply,
            apply,
            ApplyRequest {
                settings: manifest.settings,
                groups: manifest
                    .groups
                    .into_iter()
                    .map(|(name, group)| (name, group.into_wire()))
                    .collect(),
                databases: manifest
                    .databases
                    .into_iter()
                    .map(|(name, load)| (name, load.into_wire()))
                    .collect(),
                collections: collections.collect(),
            }
        )
    }

    /// Commits an owner's checkpoint and segments, and returns the channel's new version.
    /// It fails with [`StaleToken`](crate::ErrorKind::StaleToken) for any but the present owner.
    pub async fn commit(&self, commit: Commit) -> Result<u64, Error> {
        let request = pb::CommitRequest {
            request_id: None,
            collection: commit.collection,
            channel: commit.channel,
            token: commit.token.0,
            checkpoint: commit.checkpoint,
            add: commit
                .add
                .into_iter()
                .map(|(id, rows)| pb::commit_request::NewSegment { id, rows })
                .collect(),
            drop: commit.drop,
        };
        let answer = self.write(
            rpc!(placement, Placement / Commit, commit),
            request,
            self.write_attempts()?,
            |request, id| request.request_id = Some(id),
        );
        Ok(answer.await?.version)
    }

    /// Makes the member `id` the leader, and returns once it is.
    pub async fn transfer_leader(&self, id: &str) -> Result<(), Error> {
        let rpc = rpc!(cluster, Cluster / TransferLeader, transfer_leader);
        let request = pb::TransferLeaderRequest { id: id.into() };
        self.call(rpc, request, &mut self.write_attempts()?)
            .await
            .map(drop)
    }
}

fn owned(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs
        .iter()
        .map(|&(key, value)| (key.into(), value.into()))
        .collect()
}

impl LoadOptions {
    fn into_wire(self) -> pb::LoadConfig {
        let groups = self.groups.map(|names| pb::GroupNames { names });
        pb::LoadConfig {
            replicas: self.replicas,
            groups,
        }
    }
}

impl GroupOptions {
    fn into_wire(self) -> pb::GroupConfig {
        let Self {
            requests,
            limits,
            labels,
            transfer_from,
            transfer_to,
        } = self;
        pb::GroupConfig {
            requests,
            limits,
            labels,
            transfer_from,
            transfer_to,
        }
    }
}
