"""Runs the calls of an `AsyncHandler`, each as a task."""

import asyncio
import inspect
import types
from collections.abc import Coroutine, Generator
from dataclasses import dataclass
from typing import Any

from . import _native
from ._assignment import AssignmentData
from ._callbacks import TOO_LATE, Callbacks, is_too_late
from ._decode import decode
from ._handler import AsyncAssignment
from ._ownership import AsyncOwnership
from ._waiting import when_ended

# A signal handler raises these in whichever task is running. They are meant for the program.
_EXITS = (KeyboardInterrupt, SystemExit)


@dataclass(slots=True)
class _Owner:
    ownership: AsyncOwnership
    acting: asyncio.Task[None] | None = None
    cancelled: bool = False

    def cancel(self) -> bool:
        """Only once, since a second cancellation would break off the clean-up of `own`."""
        if self.cancelled or self.acting is None:
            return False
        self.cancelled = True
        return self.acting.cancel()

    @types.coroutine
    def while_live(self, coroutine: Coroutine[Any, Any, None]) -> Generator[Any, None, None]:
        """Awaits it, and reads the clock before each of its steps.

        After a freeze or a blocked loop, timers and sockets that are due would resume it before the release arrives.
        """
        error: BaseException | None = None
        while True:
            try:
                awaited = coroutine.send(None) if error is None else coroutine.throw(error)
            except StopIteration:
                return
            try:
                yield awaited
                error = None
            except BaseException as thrown:
                error = thrown
            if not self.ownership.is_live and not isinstance(error, GeneratorExit) and self.cancel():
                try:
                    # The task throws its cancellation in here.
                    yield
                except BaseException as thrown:
                    error = thrown


class TaskRunner:
    def __init__(self, callbacks: Callbacks) -> None:
        self._callbacks = callbacks
        # By token and item, from an owner's successful load to its release.
        self._owners: dict[object, _Owner] = {}
        # The event loop holds its tasks only weakly.
        self._running: set[asyncio.Task[str | None]] = set()

    def loop_is_closing(self) -> None:
        """It has cancelled every task."""
        for owner in self._owners.values():
            owner.cancelled |= bool(owner.acting and owner.acting.cancelling())

    async def start(self, request: _native.Request) -> None:
        data = decode(AssignmentData, request.assignment().fields())
        if request.step == "own":
            return self._start_own(self._owners.get((data.token, data.item)))
        if owner := self._owners.pop((data.token, data.item), None) if request.step == "release" else None:
            owner.ownership._begin_release(data)
            owner.cancel()
        self._start_answer(request, data, owner)

    def _start_answer(self, request: _native.Request, data: AssignmentData, owner: _Owner | None) -> None:
        step, native = request.step, request.assignment()
        gives_up = step in ("release", "discard")

        def finish(task: asyncio.Task[str | None]) -> None:
            self._running.discard(task)
            if task.cancelled() and gives_up:
                # A closing loop has cancelled it before it came to the handler's call, which is still owed.
                self._start_answer(request, data, owner)
            else:
                request.finish("interrupted" if task.cancelled() or task.exception() else task.result())

        task = asyncio.create_task(self._answer(step, native, data, owner), name=f"shardwright-{step}")
        self._running.add(task)
        task.add_done_callback(finish)
        if not gives_up:
            cancelled = native.cancelled()
            forget = when_ended(cancelled, task.cancel)
            task.add_done_callback(lambda _: forget())
            task.add_done_callback(lambda _: cancelled.cancel())

    async def _answer(
        self, step: str, native: _native.Assignment, data: AssignmentData, owner: _Owner | None
    ) -> str | None:
        if owner and owner.acting:
            await asyncio.wait([owner.acting])
        elif step == "load" and data.token is not None:
            owner = _Owner(AsyncOwnership(data, native))
        ownership = owner.ownership if owner else None
        if is_too_late(step, native, ownership):
            return TOO_LATE
        try:
            await self._call(step, AsyncAssignment(**vars(data), ownership=ownership, _handle=native))
        except _EXITS:
            raise
        except BaseException as error:
            return self._callbacks.failed(step, data, error, expected=native.is_cancelled())
        if owner and step == "load":
            self._owners[data.token, data.item] = owner
        return None

    async def _call(self, step: str, argument: Any) -> None:
        if (method := self._callbacks.methods.get(step)) is None:
            return
        # Only its result shows this, since a plain function may return a coroutine.
        if not inspect.isawaitable(result := method(argument)):
            raise TypeError(f"{step} returned nothing to await: define it with `async def`, or use a Worker")
        await result

    def _start_own(self, owner: _Owner | None) -> None:
        if owner:
            name = f"shardwright-own-{owner.ownership.collection}/{owner.ownership.channel}"
            owner.acting = asyncio.create_task(self._own(owner), name=name)
            # The loop has raised an exit already, and need not log it too.
            owner.acting.add_done_callback(lambda task: task.cancelled() or task.exception())

    async def _own(self, owner: _Owner) -> None:
        ownership = owner.ownership
        try:
            if ownership.is_live:
                await owner.while_live(self._call("own", ownership))
        except asyncio.CancelledError:
            if not owner.cancelled:
                ownership.fail("the task of own was cancelled")
        except _EXITS:
            ownership.fail("the task of own was interrupted")
            raise
        except BaseException as error:
            self._callbacks.own_failed(ownership, error)
