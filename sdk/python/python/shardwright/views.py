"""What the admin client returns. The fields are those of the command line's `--json`."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from ._keys import HashRange, RangeCheckpoint
from ._types import Kind

Level: TypeAlias = Literal["cluster", "database", "collection", "unknown"]


@dataclass(frozen=True, slots=True)
class Digest:
    """A hash of a member's state. All members have the same at the same log index."""

    index: int
    value: str


@dataclass(frozen=True, slots=True)
class MemberInfo:
    """One coordinator process."""

    id: str
    address: str
    role: Literal["leader", "follower", "learner", "unreachable", "unknown"]
    applied: int
    digest: Digest | None
    supported_version: int | None
    zone: str | None


@dataclass(frozen=True, slots=True)
class Versions:
    """The cluster version that is in force, and the highest that every member supports."""

    in_force: int
    supported: int
    can_roll_back: bool


@dataclass(frozen=True, slots=True)
class Status:
    """The cluster at a glance."""

    cluster_id: str
    epoch: int
    leader: str | None
    """None during an election, and without a quorum."""
    settled: bool
    members: list[MemberInfo]
    balance_paused: bool
    nodes: int
    nodes_up: int
    collections: int
    version: Versions
    services: list[str]
    warnings: list[str]


@dataclass(frozen=True, slots=True)
class Upgraded:
    """What an upgrade did to the cluster version, or would do."""

    dry_run: bool
    from_: int
    to: int


@dataclass(frozen=True, slots=True)
class CheckerInfo:
    """One of the leader's checkers."""

    name: str
    enabled: bool


@dataclass(frozen=True, slots=True)
class Config:
    """The replicated settings, each in the form that `set_config` accepts."""

    settings: dict[str, str]
    balance_paused: bool
    balance_paused_until_ms: int | None


@dataclass(frozen=True, slots=True)
class DatabaseInfo:
    """A database, and what it sets for its collections to inherit."""

    name: str
    collections: int
    replicas: int | None
    groups: list[str] | None


@dataclass(frozen=True, slots=True)
class ReshardInfo:
    """The numbers of channels that a reshard began with, and ends with."""

    from_: int
    to: int


@dataclass(frozen=True, slots=True)
class CollectionInfo:
    """A collection, and the load configuration that applies to it."""

    name: str
    database: str
    channels: int
    """How many it was created with. `current_channels` counts splits and merges."""
    segments: int
    rows: int
    loaded: bool
    replicas: int
    replicas_from: Level
    groups: list[str]
    groups_from: Level
    service: str
    owners: bool
    uses: dict[str, float]
    on_restart: Literal["move", "wait", "unknown"]
    standbys: int
    elastic: bool
    auto_split: bool
    max_channels: int | None
    current_channels: int
    reshard: ReshardInfo | None


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """A channel's latest version. `data` is empty before the first commit."""

    data: bytes
    version: int


@dataclass(frozen=True, slots=True)
class ChannelInfo:
    """One channel, with its owner, checkpoint and pin."""

    channel: int
    owner: str | None
    token: int | None
    version: int
    checkpoint: bytes
    pin: str | None
    pinned_away_from: str | None
    load: dict[str, float]
    range: HashRange | None
    """None unless the collection is elastic."""
    becoming: list[int]
    """The channels that will take over its keys, while it is splitting or merging."""
    inherited: list[RangeCheckpoint]


@dataclass(frozen=True, slots=True)
class SegmentInfo:
    """A sealed piece of one channel's data."""

    id: str
    channel: int
    rows: int
    uses: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class ReplicaInfo:
    """One readable copy of a collection. `rw` nodes take new work, and `ro` nodes are being emptied."""

    id: int
    group: str
    state: Literal["waiting", "loading", "serving", "retiring", "unknown"]
    reason: str | None
    rw: list[str]
    ro: list[str]
    rw_streaming: list[str]
    ro_streaming: list[str]
    served: int
    wanted: int


@dataclass(frozen=True, slots=True)
class ResourceUse:
    """A node's use of one resource, and the amount that it has declared."""

    used: float
    amount: float | None
    old: bool
    """The node has stopped reporting, so `used` is its last figure."""


@dataclass(frozen=True, slots=True)
class NodeInfo:
    """A worker, as the cluster sees it."""

    id: str
    service: str
    state: Literal["up", "draining", "down", "unknown"]
    group: str | None
    labels: dict[str, str]
    cordoned: bool
    safe_to_stop: bool
    drained: bool
    address: str
    roles: list[str]
    streaming: bool
    capacity: int
    max_rows: int | None
    owners: int
    standbys: int
    readers: int
    segments: int
    rows: int
    resources: dict[str, ResourceUse]
    permit: Literal["unused", "used", "unknown"] | None
    restarting: bool
    out_of_touch: bool


@dataclass(frozen=True, slots=True)
class ServiceInfo:
    """A kind of worker, and its budget of permits."""

    name: str
    nodes: int
    nodes_up: int
    collections: int
    joining: bool
    max_unavailable: str
    unavailable: int


@dataclass(frozen=True, slots=True)
class GroupInfo:
    """A pool of query nodes."""

    name: str
    requests: int
    limits: int
    nodes: list[str]
    labels: dict[str, str]
    transfer_from: list[str]
    transfer_to: list[str]


@dataclass(frozen=True, slots=True)
class AssignmentInfo:
    """An owner, a reader or a segment on a node."""

    kind: Kind
    collection: str
    channel: int
    segment: str | None
    replica: int | None
    node: str
    state: Literal["loading", "serving", "releasing", "warming", "standby", "lagging", "unknown"]
    token: int | None


@dataclass(frozen=True, slots=True)
class Move:
    """A move between nodes. `from_` is None for a first placement, and `to` for a release."""

    kind: Kind
    collection: str
    channel: int
    segment: str | None
    replica: int | None
    from_: str | None
    to: str | None
    standby: bool


@dataclass(frozen=True, slots=True)
class Changed:
    """The result of a change. A dry run has the moves that it would cause."""

    dry_run: bool
    warnings: list[str]
    moves: list[Move]
    moves_omitted: int
    changes: list[str] | None = None
    """In a dry run of `apply`, what it would change, as commands. Their wording may change. Release 1 does not say."""
    changes_omitted: int = 0


@dataclass(frozen=True, slots=True)
class Finding:
    """Why something is where it is, or what it waits for. The wording may change."""

    message: str

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True, slots=True)
class Progress:
    """How near placement is to being settled."""

    settled: bool
    served: int
    wanted: int
    blockers: list[Finding]


@dataclass(frozen=True, slots=True)
class Loss:
    """What the loss of some nodes would do."""

    nodes: list[str]
    channels_without_reads: int
    owners_to_move: int
    copies_to_load: int
    fits: bool
    findings: list[Finding]


@dataclass(frozen=True, slots=True)
class Decision:
    """A recent decision of the leader, with its reason. A gap in the ids shows that some were discarded."""

    id: int
    at_ms: int
    collection: str | None
    node: str | None
    message: str
    reason: str


@dataclass(frozen=True, slots=True)
class HistoryCause:
    """The change, fault or imbalance that an event is followed back to."""

    kind: str
    actor: str | None
    actor_source: Literal["certificate", "token", "role", "claim", "unknown"] | None
    node: str | None
    index: int
    at_ms: int
    message: str


@dataclass(frozen=True, slots=True)
class HistoryEvent:
    """One event of the history. `(index, seq)` is its place, on every member."""

    index: int
    seq: int
    at_ms: int
    kind: str
    service: str | None
    collection: str | None
    channel: int | None
    assignment: str | None
    segment: str | None
    replica: int | None
    node: str | None
    from_: str | None
    to: str | None
    token: int | None
    message: str
    cause: HistoryCause
