"""`Ownership` and `AsyncOwnership`."""

import math
import threading
import time
from collections.abc import Mapping, Sequence

from . import _native
from ._assignment import AssignmentData
from ._keys import HashRange, RangeCheckpoint
from ._modes import Awaitable, Blocking, Mode, operation
from ._types import Data, Seconds, seconds


class BaseOwnership(Mode):
    def __init__(self, assignment: AssignmentData, native: _native.Assignment) -> None:
        ownership = native.ownership()
        if ownership is None or assignment.token is None:
            raise ValueError(f"the {assignment} has no grant")
        self._assignment, self._token, self._checkpoint = assignment, assignment.token, assignment.checkpoint
        self._native, self._reporter = ownership, native
        self._releasing = False

    def __repr__(self) -> str:
        state = "live" if self.is_live else "ended"
        return f"<{type(self).__name__} of {self.collection}/{self.channel}, token {self.token}, {state}>"

    @property
    def collection(self) -> str:
        """The name of the channel's collection."""
        return self._assignment.collection

    @property
    def channel(self) -> int:
        """The channel's number."""
        return self._assignment.channel

    @property
    def token(self) -> int:
        """The fencing token. It is higher than that of every earlier owner."""
        return self._token

    @property
    def checkpoint(self) -> bytes:
        """Where to start from: the last owner's last commit. Empty if there was none, and after a merge.

        This owner's commits do not change it. `read_checkpoint` gives the latest.
        """
        return self._checkpoint

    @property
    def assignment(self) -> AssignmentData:
        """All that the node was told. Once the channel is being released, it has the `next_owner`."""
        return self._assignment

    @property
    def range(self) -> HashRange | None:
        """The channel's keys. None only if the leader is of release 1."""
        return self.assignment.range

    @property
    def checkpoints(self) -> tuple[RangeCheckpoint, ...]:
        """Where to start from in an elastic collection: a checkpoint for each part of `range`."""
        return self.assignment.checkpoints

    @property
    def is_live(self) -> bool:
        """Whether this node owns the channel now. It reads the clock, so it is right straight after a pause too."""
        return self._native.is_live()

    @property
    def remaining(self) -> float:
        """For how many seconds no other node can own the channel, unless it is released first. 0 is final."""
        return self._native.remaining()

    @property
    def stopping(self) -> bool:
        """Whether it is time to let go: the channel is being handed over, or is lost. It can commit while `is_live`."""
        return self._releasing or not self._native.is_live()

    def owns(self, key: Data) -> bool:
        """Whether this node may act for the key now: it `is_live`, and the key is in `range`."""
        return self._native.owns(key)

    def report(self, /, **uses: float) -> None:
        """Reports what the channel uses now, such as `cpu=0.5`. Call it every second or so. It never waits."""
        self._reporter.report(uses)

    def report_key(self, key: Data) -> None:
        """Counts one request for a key, so that an automatic split cuts where requests divide evenly."""
        self._native.report_key(key)

    def fail(self, reason: object) -> None:
        """Gives the channel up, as an exception in `own` does. `explain` shows the reason."""
        self._native.fail(str(reason).encode(errors="backslashreplace").decode())

    @operation
    async def commit(
        self,
        checkpoint: Data,
        *,
        add: Mapping[str, int] | None = None,
        drop: Sequence[str] = (),
        expect_version: int | None = None,
    ) -> int:
        """Commits a checkpoint of at most 16 KiB, and returns the channel's new version.

        With it go the segments that the channel gains, as `{id: rows}`, and loses: all of it counts, or none. It goes
        on trying while the ownership is live, also if it is interrupted, and the next commit waits for it.

        Raises:
            StaleTokenError: The ownership is over.
            UnknownOutcomeError: It ended during the call. The next owner's checkpoint shows whether this counted.
            ConflictError: The channel is not at `expect_version`.
        """
        return await self._result(self._native.commit(checkpoint, dict(add or {}), drop, expect_version))

    @operation
    async def read_checkpoint(self) -> bytes:
        """Reads the channel's latest checkpoint from the cluster."""
        return await self._result(self._native.checkpoint())

    @operation
    async def wait_ended(self, timeout: Seconds | None = None) -> bool:
        """Waits until it is no longer live, and returns whether that is so. A hand-over ends it after `release`."""
        return await self._wait(self._native.ended(), timeout)

    def _begin_release(self, assignment: AssignmentData) -> None:
        self._assignment, self._releasing = assignment, True


class Ownership(BaseOwnership, Blocking):
    """The right to act for one channel, under one token. Threads can share it.

    A process can be paused between a check and the next write. Where that would do harm, make the write count only
    through `commit`, or have your storage refuse tokens below the highest that it has seen.
    """

    def __init__(self, assignment: AssignmentData, native: _native.Assignment) -> None:
        super().__init__(assignment, native)
        self._released = threading.Event()
        # Once its load has succeeded, its end always brings a release. Until then only the clock shows it.
        self._loaded = False

    def wait(self, timeout: Seconds | None = None) -> bool:
        """Sleeps until it is `stopping` or the timeout has passed, and returns `stopping`, as `Event.wait` would."""
        deadline = math.inf if timeout is None else time.monotonic() + seconds(timeout)
        while not self.stopping and (left := deadline - time.monotonic()) > 0:
            self._released.wait(min(left, threading.TIMEOUT_MAX if self._loaded else self.remaining))
        return self.stopping

    def _begin_release(self, assignment: AssignmentData) -> None:
        super()._begin_release(assignment)
        self._released.set()


class AsyncOwnership(BaseOwnership, Awaitable):
    """`Ownership` for asyncio. When it is time to let go, the task of `own` is cancelled."""
