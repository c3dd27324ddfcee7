"""What a node is told about one assignment, and the events of its assignments."""

import json
import sys
from dataclasses import dataclass
from typing import Literal, TypeAlias

from ._keys import HashRange, RangeCheckpoint
from ._types import Kind

EventKind: TypeAlias = Literal["acquired", "released", "lost", "prepared", "discarded"]


@dataclass(frozen=True, slots=True)
class Peer:
    """The other node of a hand-over."""

    node: str
    address: str


@dataclass(frozen=True, kw_only=True)
class AssignmentData:
    """One thing on this node: a channel to own, a channel's reads to serve, or a segment to hold."""

    kind: Kind
    collection: str
    channel: int
    replica: int | None
    """For a reader or a segment."""
    segment: str | None
    rows: int
    """A segment's size."""
    token: int | None
    """An owner's fencing token, once it has been granted."""
    checkpoint: bytes
    """For an owner with a token, as it stood at the grant. For a reader, its route's. Empty before the first commit."""
    version: int
    """The version of the channel that `checkpoint` belongs to."""
    standby: bool
    """It is an owner that was prepared as a standby."""
    present_owner: Peer | None
    """In `prepare` and `catch_up`: who owns the channel now. State can be copied from there."""
    next_owner: Peer | None
    """Once an owner is being released: who it hands over to. Requests can be forwarded there."""
    range: HashRange | None
    """The keys of an owner's or a reader's channel. A member of release 1 does not say."""
    succeeds: tuple[int, ...]
    """After a split or a merge, until the first commit: the retired channels to fence in outside storage."""
    inherited: tuple[RangeCheckpoint, ...]
    """For the same time: the checkpoints that it takes over from those."""

    @property
    def item(self) -> tuple[Kind, str, int, str | None]:
        """A key for your own tables. Calls for one item never overlap, and a node holds an item at most once."""
        return self.kind, self.collection, self.channel, self.segment

    @property
    def checkpoints(self) -> tuple[RangeCheckpoint, ...]:
        """Where to start from: a checkpoint for each part of `range`. After a merge there are several.

        A segment has none. Without a `range` there is one part, which holds every key. So use a part's range only to
        test keys, and not to learn the channel's root.
        """
        if self.inherited or self.kind == "segment":
            return self.inherited
        return (RangeCheckpoint(self.channel, self.range or HashRange(0, 1, 0, 2**64 - 1), self.checkpoint),)

    def __str__(self) -> str:
        what = self.kind if self.segment is None else f"segment {self.segment}"
        return f"{what} of {self.collection}/{self.channel}"


@dataclass(frozen=True, slots=True)
class Event:
    """Something that a node acquired, released or lost, or a standby that it prepared or discarded."""

    node: str
    kind: EventKind
    at_ms: int
    """Unix time. For "lost" it is when the ownership ended, however much later the process noticed."""
    assignment: AssignmentData


def print_event(event: Event) -> None:
    """An `on_event` that prints the lines of `shardwright worker --json`, which `chaos` and `conform` read."""
    assignment = event.assignment
    line: dict[str, object] = {"at_ms": event.at_ms, "node": event.node, "event": event.kind}
    for name in ("kind", "collection", "channel", "segment", "replica", "token"):
        line[name] = getattr(assignment, name)
    if (keys := assignment.range) and (keys.first, keys.last, keys.root) != (0, 2**64 - 1, assignment.channel):
        line["range"] = {
            "root": keys.root,
            "roots": keys.roots,
            "first": f"{keys.first:016x}",
            "last": f"{keys.last:016x}",
        }
    sys.stdout.write(json.dumps(line, separators=(",", ":")) + "\n")
    sys.stdout.flush()
