"""The operations and results of the key-value store. Keys and values come back as bytes."""

import json
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Literal, Protocol, Self, TypeAlias, TypedDict

from ._types import Data


@dataclass(frozen=True, slots=True)
class Prefix:
    """The keys that begin with `prefix`. An empty one stands for every key."""

    # The native module tells the classes apart by this.
    _class: ClassVar[str] = "Prefix"
    prefix: Data


@dataclass(frozen=True, slots=True)
class Between:
    """The keys from `start` up to, but not including, `end`. Without an end, all from `start` on."""

    _class: ClassVar[str] = "Between"
    start: Data
    end: Data | None = None


Keys: TypeAlias = Data | Prefix | Between
"""One key, or a range of them."""

SortBy: TypeAlias = Literal["key", "version", "create_revision", "mod_revision", "value"]


@dataclass(frozen=True, slots=True)
class Entry:
    """A key and its value, as of one revision. `version` counts its writes since it was created."""

    key: bytes
    value: bytes
    create_revision: int
    mod_revision: int
    version: int
    lease: int | None

    def json(self) -> Any:
        """The value, read as JSON."""
        return json.loads(self.value)


class GetOptions(TypedDict, total=False):
    """The options of `Get`, for `Store.range`."""

    revision: int
    limit: int
    sort_by: SortBy
    descending: bool
    keys_only: bool
    count_only: bool
    stale: bool


@dataclass(frozen=True, slots=True)
class Get:
    """A read. Its result is a `Page`."""

    _class: ClassVar[str] = "Get"
    keys: Keys
    _: KW_ONLY
    revision: int | None = None
    """Read the store as it was then."""
    limit: int | None = None
    sort_by: SortBy = "key"
    descending: bool = False
    keys_only: bool = False
    count_only: bool = False
    stale: bool = False
    """Read one member's own state, which may be out of date. That needs no quorum."""


@dataclass(frozen=True, slots=True)
class Put:
    """A write. Its result is a `Written`."""

    _class: ClassVar[str] = "Put"
    key: Data
    value: Data
    _: KW_ONLY
    lease: int | None = None
    """The key is deleted when this lease ends."""
    keep_lease: bool = False
    previous: bool = False
    """Also return the entry that is replaced."""


@dataclass(frozen=True, slots=True)
class Delete:
    """A deletion. Its result is a `Deleted`."""

    _class: ClassVar[str] = "Delete"
    keys: Keys
    _: KW_ONLY
    previous: bool = False
    """Also return the deleted entries."""


@dataclass(frozen=True, slots=True)
class Condition:
    """A test of every key in a range, such as `Condition("mode", "value", "==", "fast")`.

    Where the range holds no key, the numbers count as 0, and any test of the value fails.
    """

    keys: Keys
    field: Literal["value", "version", "create_revision", "mod_revision", "lease"]
    operator: Literal["==", "!=", "<", ">"]
    operand: Data | int

    @classmethod
    def absent(cls, keys: Keys) -> Self:
        """The range holds no key."""
        return cls(keys, "version", "==", 0)

    @classmethod
    def exists(cls, keys: Keys) -> Self:
        """The range holds a key."""
        return cls(keys, "version", ">", 0)

    @classmethod
    def unchanged(cls, entry: Entry) -> Self:
        """The key has not been written or deleted since `entry` was read."""
        if entry is None:
            raise TypeError("there is no entry: for a key that was not found, use Condition.absent(key)")
        return cls(entry.key, "mod_revision", "==", entry.mod_revision)


class Owner(Protocol):
    """A claim to own a channel, such as an `Ownership`."""

    @property
    def collection(self) -> str: ...
    @property
    def channel(self) -> int: ...
    @property
    def token(self) -> int: ...


@dataclass(frozen=True, slots=True, kw_only=True)
class Txn:
    """Operations that take effect together or not at all. Its result is a `TxnResult`."""

    _class: ClassVar[str] = "Txn"
    when: Sequence[Condition] = ()
    then: Sequence["Operation"] = ()
    otherwise: Sequence["Operation"] = ()
    owner: Owner | None = None
    """Unless this is its channel's present owner, neither branch runs, and `StaleTokenError` is raised."""


Operation: TypeAlias = Get | Put | Delete | Txn


@dataclass(frozen=True, slots=True)
class Page:
    """Entries as of `revision`. To see every later change, watch from the next revision."""

    revision: int
    entries: list[Entry]
    more: bool
    """More entries matched than the limit allowed."""
    count: int
    """How many keys the whole range holds."""


@dataclass(frozen=True, slots=True)
class Written:
    """The revision of a write, and the entry that it replaced if that was asked for."""

    revision: int
    previous: Entry | None


@dataclass(frozen=True, slots=True)
class Deleted:
    """How many keys were deleted, and their entries if those were asked for."""

    revision: int
    count: int
    previous: list[Entry]


@dataclass(frozen=True, slots=True)
class TxnResult:
    """Whether the conditions held, which is also its truth value, and the results of the branch that ran."""

    revision: int
    succeeded: bool
    results: list["Result"]

    def __bool__(self) -> bool:
        return self.succeeded


Result: TypeAlias = Page | Written | Deleted | TxnResult


@dataclass(frozen=True, slots=True)
class Event:
    """One change to one key. For a deleted key, `entry` has only its `key` and `mod_revision`."""

    entry: Entry
    previous: Entry | None

    @property
    def revision(self) -> int:
        """The revision of the change. The events of one transaction share it."""
        return self.entry.mod_revision

    @property
    def is_delete(self) -> bool:
        return self.entry.version == 0


@dataclass(frozen=True, slots=True)
class Lease:
    """A lease of the store, which lasts `ttl` seconds from each renewal."""

    id: int
    ttl: int


@dataclass(frozen=True, slots=True)
class LeaseStatus:
    """A live lease: its length, the whole seconds that it has left, and its keys."""

    ttl: int
    remaining: int
    keys: list[bytes]
