"""The admin calls of `Client` and `AsyncClient`."""

import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from typing import TypeVar, Unpack

from . import _native, views
from ._decode import decode
from ._modes import Mode, operation
from ._routes import Routes
from ._specs import (
    CollectionProperties,
    CollectionSpec,
    DatabaseSpec,
    GroupSpec,
    HistoryConditions,
    HistoryFilter,
    NewSegment,
)
from ._types import Data, Moment, Path, Seconds
from .views import Changed

T = TypeVar("T")


def _settings(settings: Mapping[str, str | int] | None) -> dict[str, str]:
    return {key: str(value) for key, value in (settings or {}).items()}


def _budget(max_unavailable: int | str | None) -> str | None:
    return None if max_unavailable is None else str(max_unavailable)


def _only_properties(given: CollectionProperties) -> CollectionProperties:
    """`CollectionSpec` has more fields than these calls use, and would take them in silence."""
    if unknown := given.keys() - CollectionProperties.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    return given


class Admin(Mode):
    _admin: _native.Admin

    async def _view(self, kind: type[T], call: _native.Call[str]) -> T:
        return decode(kind, await self._result(call))

    # The cluster

    @operation
    async def status(self) -> views.Status:
        """The cluster at a glance. Without a quorum it is what one member knows, with no leader."""
        return await self._view(views.Status, self._admin.status())

    @operation
    async def members(self) -> list[views.MemberInfo]:
        """The members, in order of id. It needs no quorum."""
        return await self._view(list[views.MemberInfo], self._admin.members())

    @operation
    async def remove_member(self, id: str) -> None:
        """Takes a member out of the cluster for good."""
        await self._result(self._admin.remove_member(id))

    @operation
    async def transfer_leader(self, id: str) -> None:
        """Makes a member the leader, and returns once it is."""
        await self._result(self._admin.transfer_leader(id))

    @operation
    async def upgrade_cluster(self) -> views.Upgraded:
        """Raises the cluster version to the highest that every member supports. That cannot be undone."""
        return await self._view(views.Upgraded, self._admin.upgrade_cluster())

    @operation
    async def backup(self, path: Path) -> int:
        """Writes a backup for `shardwright restore`, and returns its size. `path` is replaced only by a whole one."""
        with tempfile.TemporaryDirectory(dir=os.path.dirname(path) or ".", prefix=".backup-") as directory:
            descriptor, partial = tempfile.mkstemp(dir=directory)
            os.close(descriptor)
            size = await self._result(self._admin.backup(partial))
            os.replace(partial, path)
        return size

    @operation
    async def config(self) -> views.Config:
        """The replicated settings."""
        settings = json.loads(await self._result(self._admin.config()))
        return views.Config(settings, settings.pop("balance_paused"), settings.pop("balance_paused_until_ms"))

    @operation
    async def set_config(self, settings: Mapping[str, str | int]) -> Changed:
        """Changes settings, such as `{"lease": "3s"}`, in one commit."""
        return await self._view(Changed, self._admin.set_config(_settings(settings)))

    @operation
    async def checkers(self) -> list[views.CheckerInfo]:
        """The leader's checkers."""
        return await self._view(list[views.CheckerInfo], self._admin.checkers())

    @operation
    async def set_checker(self, name: str, *, enabled: bool) -> Changed:
        """Turns one of the leader's checkers on or off."""
        return await self._view(Changed, self._admin.set_checker(name, enabled))

    @operation
    async def pause_balance(self, duration: Seconds | None = None) -> Changed:
        """Pauses balancing, for a time or until it is resumed. Recovery and drains go on."""
        return await self._view(Changed, self._admin.pause_balance(duration))

    @operation
    async def resume_balance(self) -> Changed:
        """Ends a pause."""
        return await self._view(Changed, self._admin.resume_balance())

    @operation
    async def apply(
        self,
        *,
        settings: Mapping[str, str | int] | None = None,
        groups: Mapping[str, GroupSpec] | None = None,
        databases: Mapping[str, DatabaseSpec] | None = None,
        collections: Mapping[str, CollectionSpec] | None = None,
        max_unavailable: Mapping[str, int | str | None] | None = None,
    ) -> Changed:
        """Creates or updates all that it names, in one commit. `max_unavailable` has services' budgets of permits."""
        services = {name: _budget(budget) for name, budget in (max_unavailable or {}).items()}
        call = self._admin.apply(
            _settings(settings), dict(groups or {}), dict(databases or {}), dict(collections or {}), services
        )
        return await self._view(Changed, call)

    # Databases and collections

    @operation
    async def databases(self) -> list[views.DatabaseInfo]:
        """The databases, in order of name."""
        return await self._view(list[views.DatabaseInfo], self._admin.databases())

    @operation
    async def create_database(self, name: str) -> Changed:
        """Creates a database."""
        return await self._view(Changed, self._admin.create_database(name))

    @operation
    async def alter_database(
        self, name: str, *, replicas: int | None = None, groups: Sequence[str] | None = None, inherit: bool = False
    ) -> Changed:
        """Changes what a database's collections inherit. `inherit` first clears all that it has set."""
        return await self._view(Changed, self._admin.alter_database(name, replicas, groups, inherit))

    @operation
    async def drop_database(self, name: str) -> Changed:
        """Drops an empty database."""
        return await self._view(Changed, self._admin.drop_database(name))

    @operation
    async def collections(self) -> list[views.CollectionInfo]:
        """The collections, in order of database and name."""
        return await self._view(list[views.CollectionInfo], self._admin.collections())

    @operation
    async def collection(self, name: str) -> views.CollectionInfo:
        """One collection."""
        return await self._view(views.CollectionInfo, self._admin.collection(name))

    @operation
    async def create_collection(
        self,
        name: str,
        channels: int,
        *,
        service: str | None = None,
        owners: bool = True,
        **properties: Unpack[CollectionProperties],
    ) -> Changed:
        """Creates the collection `C` or `DB/C`. Its service, and whether its channels have owners, are for life.

        `properties` are those of `CollectionProperties`: uses, on_restart, standbys, elastic, auto_split and
        max_channels. For replicas, call `load_collection` next.
        """
        spec = CollectionSpec(channels, service=service, owners=owners, **_only_properties(properties))
        return await self._view(Changed, self._admin.create_collection(name, spec))

    @operation
    async def alter_collection(
        self,
        name: str,
        *,
        replicas: int | None = None,
        groups: Sequence[str] | None = None,
        inherit: bool = False,
        **properties: Unpack[CollectionProperties],
    ) -> Changed:
        """Changes what is given. `inherit` first clears the collection's own `replicas` and `groups`.

        `properties` are those of `create_collection`.
        """
        spec = CollectionSpec(0, replicas=replicas, groups=groups, **_only_properties(properties))
        return await self._view(Changed, self._admin.alter_collection(name, spec, inherit))

    @operation
    async def load_collection(
        self, name: str, *, replicas: int | None = None, groups: Sequence[str] | None = None, inherit: bool = False
    ) -> Changed:
        """Gives a collection replicas, or changes them while they serve. Give one group for all, or one for each."""
        return await self._view(Changed, self._admin.load_collection(name, replicas, groups, inherit))

    @operation
    async def release_collection(self, name: str) -> Changed:
        """Releases all of a collection's replicas. Its owners stay."""
        return await self._view(Changed, self._admin.release_collection(name))

    @operation
    async def drop_collection(self, name: str) -> Changed:
        """Drops a collection, with its segments and checkpoints."""
        return await self._view(Changed, self._admin.drop_collection(name))

    @operation
    async def segments(self, collection: str) -> list[views.SegmentInfo]:
        """A collection's segments."""
        return await self._view(list[views.SegmentInfo], self._admin.segments(collection))

    @operation
    async def edit_segments(
        self, collection: str, *, add: Sequence[NewSegment] = (), drop: Sequence[str] = ()
    ) -> Changed:
        """Adds and drops segments in one commit, which each route shows all at once."""
        return await self._view(Changed, self._admin.edit_segments(collection, add, drop))

    @operation
    async def replicas(self, collection: str) -> list[views.ReplicaInfo]:
        """A collection's replicas, in order of id."""
        return await self._view(list[views.ReplicaInfo], self._admin.replicas(collection))

    @operation
    async def transfer_replicas(self, collection: str, source: str, target: str, count: int = 1) -> Changed:
        """Moves replicas from one group to another."""
        return await self._view(Changed, self._admin.transfer_replicas(collection, source, target, count))

    # Channels

    @operation
    async def channels(self, collection: str) -> list[views.ChannelInfo]:
        """A collection's channels, each with its owner, checkpoint and pin."""
        return await self._view(list[views.ChannelInfo], self._admin.channels(collection))

    @operation
    async def checkpoint(self, collection: str, channel: int) -> views.Checkpoint:
        """A channel's latest checkpoint."""
        return views.Checkpoint(*await self._result(self._admin.checkpoint(collection, channel)))

    @operation
    async def set_checkpoint(
        self, collection: str, channel: int, checkpoint: Data, *, expect_version: int | None = None
    ) -> Changed:
        """Seeds or resets a checkpoint, as an operator. The owner is released, and the next starts from here."""
        return await self._view(Changed, self._admin.set_checkpoint(collection, channel, checkpoint, expect_version))

    @operation
    async def commit(
        self,
        collection: str,
        channel: int,
        token: int,
        checkpoint: Data,
        *,
        add: Sequence[NewSegment] = (),
        drop: Sequence[str] = (),
        expect_version: int | None = None,
    ) -> int:
        """Commits for the owner that has `token`, from a process other than its worker. Returns the new version."""
        call = self._admin.commit((collection, channel, token), checkpoint, add, drop, expect_version)
        return await self._result(call)

    @operation
    async def report(self, collection: str, channel: int, token: int, /, **uses: float) -> None:
        """Reports what an owner uses now, such as `cpu=0.5`, from a process other than its worker."""
        await self._result(self._admin.report((collection, channel, token), uses))

    @operation
    async def report_keys(self, collection: str, channel: int, token: int, keys: Sequence[Data]) -> None:
        """Reports a sample of an owner's recent requests, by their keys, from a process other than its worker."""
        await self._result(self._admin.report_keys((collection, channel, token), keys))

    @operation
    async def split_channel(self, collection: str, channel: int) -> Changed:
        """Cuts a channel's range in half. Two channels with new numbers take over its keys."""
        return await self._view(Changed, self._admin.split_channel(collection, channel))

    @operation
    async def merge_channels(self, collection: str, first: int, second: int) -> Changed:
        """Joins two channels whose ranges touch. One channel with a new number takes over their keys."""
        return await self._view(Changed, self._admin.merge_channels(collection, first, second))

    @operation
    async def cancel_resize(self, collection: str, channel: int) -> Changed:
        """Calls off the split or merge that a channel is part of, unless its hand-over has begun."""
        return await self._view(Changed, self._admin.cancel_resize(collection, channel))

    @operation
    async def reshard_collection(self, name: str, channels: int) -> Changed:
        """Has the cluster split or merge until the collection has this many channels."""
        return await self._view(Changed, self._admin.reshard_collection(name, channels))

    # Nodes, services and groups

    @operation
    async def nodes(self) -> list[views.NodeInfo]:
        """The nodes, in order of id."""
        return await self._view(list[views.NodeInfo], self._admin.nodes())

    @operation
    async def drain_node(self, node: str) -> Changed:
        """Moves everything off a node, and gives it nothing until it is undrained."""
        return await self._view(Changed, self._admin.drain_node(node))

    @operation
    async def undrain_node(self, node: str) -> Changed:
        """Ends a drain."""
        return await self._view(Changed, self._admin.undrain_node(node))

    @operation
    async def cordon_node(self, node: str) -> Changed:
        """Gives a node nothing new, and leaves it what it has."""
        return await self._view(Changed, self._admin.cordon_node(node))

    @operation
    async def uncordon_node(self, node: str) -> Changed:
        """Ends a cordon."""
        return await self._view(Changed, self._admin.uncordon_node(node))

    @operation
    async def remove_node(self, node: str) -> Changed:
        """Removes a node from the cluster, and deletes its record."""
        return await self._view(Changed, self._admin.remove_node(node))

    @operation
    async def label_node(
        self, node: str, labels: Mapping[str, str] | None = None, *, remove: Sequence[str] = ()
    ) -> Changed:
        """Sets and removes labels of a node. The edits outlast its restarts."""
        return await self._view(Changed, self._admin.label_node(node, dict(labels or {}), remove))

    @operation
    async def permit_nodes(self, *nodes: str, ttl: Seconds = 600, wait: Seconds = 0) -> Changed:
        """Gets permission to stop all of these nodes, or raises `ConflictError` once it has asked for `wait` long.

        A permit that is not used within `ttl` expires.
        """
        return await self._view(Changed, self._admin.permit_nodes(nodes, ttl, wait))

    @operation
    async def unpermit_nodes(self, *nodes: str) -> Changed:
        """Gives permits back, used or not."""
        return await self._view(Changed, self._admin.unpermit_nodes(nodes))

    @operation
    async def services(self) -> list[views.ServiceInfo]:
        """The services, in order of name."""
        return await self._view(list[views.ServiceInfo], self._admin.services())

    @operation
    async def set_service(self, name: str, *, max_unavailable: int | str | None = None) -> Changed:
        """Sets a service's budget of permits: a number of nodes, or a percentage such as the default, "10%"."""
        return await self._view(Changed, self._admin.set_service(name, _budget(max_unavailable)))

    @operation
    async def groups(self) -> list[views.GroupInfo]:
        """The resource groups, in order of name."""
        return await self._view(list[views.GroupInfo], self._admin.groups())

    @operation
    async def set_group(self, name: str, spec: GroupSpec) -> Changed:
        """Creates a group, or replaces its configuration."""
        return await self._view(Changed, self._admin.set_group(name, spec))

    @operation
    async def drop_group(self, name: str) -> Changed:
        """Drops a group that nothing names."""
        return await self._view(Changed, self._admin.drop_group(name))

    @operation
    async def transfer_nodes(self, source: str, target: str, count: int = 1) -> Changed:
        """Moves nodes between groups, by rewriting the requests and limits of both."""
        return await self._view(Changed, self._admin.transfer_nodes(source, target, count))

    # Placement

    @operation
    async def assignments(
        self, collection: str | None = None, *, node: str | None = None, at: Moment | None = None
    ) -> list[views.AssignmentInfo]:
        """Assignments in every state, as they are now or as they were at an earlier time."""
        return await self._view(list[views.AssignmentInfo], self._admin.assignments(collection, node, at))

    @operation
    async def move_assignments(
        self,
        collection: str,
        source: str,
        target: str | None = None,
        *,
        owner: int | None = None,
        reader: int | None = None,
        segment: str | None = None,
    ) -> Changed:
        """Moves what the node `source` holds to `target`, or to a node of the planner's choice, and pins it there.

        To move only one assignment, give its channel as `owner` or `reader`, or its id as `segment`.
        """
        call = self._admin.move_assignments(collection, source, target, owner, reader, segment)
        return await self._view(Changed, call)

    @operation
    async def unpin(self, collection: str) -> Changed:
        """Hands a collection's moved items back to the balancer."""
        return await self._view(Changed, self._admin.unpin(collection))

    @operation
    async def routes(self, collection: str) -> Routes:
        """What serves a collection now. To follow that, use a router."""
        return await self._view(Routes, self._admin.routes(collection))

    @operation
    async def explain(
        self,
        collection: str | None = None,
        *,
        channel: int | None = None,
        segment: str | None = None,
        node: str | None = None,
    ) -> list[views.Finding]:
        """Why a collection, one of its channels or segments, or a node is as it is, or what it waits for."""
        return await self._view(list[views.Finding], self._admin.explain(collection, channel, segment, node))

    @operation
    async def explain_loss(self, label: str, value: str) -> views.Loss:
        """What the loss of the nodes whose `label` has this value would do, such as those of one zone."""
        return await self._view(views.Loss, self._admin.explain_loss(label, value))

    @operation
    async def events(self) -> list[views.Decision]:
        """The leader's recent decisions, oldest first."""
        return await self._view(list[views.Decision], self._admin.events())

    @operation
    async def history(self, **conditions: Unpack[HistoryConditions]) -> list[views.HistoryEvent]:
        """What has happened, and why, oldest first. `HistoryConditions` lists the conditions."""
        return await self._view(list[views.HistoryEvent], self._admin.history(HistoryFilter(**conditions)))

    @operation
    async def wait(self, collection: str | None = None, *, timeout: Seconds = 60) -> None:
        """Waits until a collection, or the whole cluster, has settled. `UnavailableError` says what blocks it."""
        await self._result(self._admin.wait(collection, timeout))

    @operation
    async def wait_for_node(self, node: str, *, timeout: Seconds = 60) -> None:
        """Waits until a node is up and serves all that it should. `UnavailableError` says what it waits for."""
        await self._result(self._admin.wait_for_node(node, timeout))

    @operation
    async def progress(
        self, collection: str | None = None, *, service: str | None = None, wait: Seconds = 0
    ) -> views.Progress:
        """How near a collection, a service or the whole cluster is to being settled, after waiting up to `wait`."""
        return await self._view(views.Progress, self._admin.progress(collection, service, wait))
