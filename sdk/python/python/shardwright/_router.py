"""`Router` and `AsyncRouter`. The native router chooses each attempt, and the request runs here."""

import asyncio
import contextvars
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import TypeVar

from . import _modes, _native
from ._modes import Blocking, Mode, finish, operation
from ._routes import ChannelRoute, OwnerRoute, Picked, Routes, decode_routes
from ._streams import AsyncStream, Stream
from ._types import Data
from .errors import Refused, UnavailableError

T = TypeVar("T")


class _Router(Mode):
    def __init__(self, native: _native.Router) -> None:
        self._native = native

    def locate(self, key: Data) -> ChannelRoute:
        """The key's channel, with its owner and its readers."""
        return self._native.locate(key)

    def channel_of(self, key: Data) -> int:
        """The channel that the key belongs to now."""
        return self._native.channel_of(key)

    def owner(self, channel: int) -> OwnerRoute | None:
        """The node that owns a channel, if one does."""
        fields = self._native.owner(channel)
        return None if fields is None else OwnerRoute(*fields)

    def pick(self, channel: int) -> Picked | None:
        """The first of `replicas`. If no replica serves the channel, it is the last known route, marked stale."""
        return self._native.pick(channel)

    def replicas(self, channel: int) -> list[Picked]:
        """The replicas that serve a channel: the preferred zone's first, and those that have just failed last."""
        return self._native.replicas(channel)

    def report_failure(self, node: str) -> None:
        """Puts the routes through a node last for a second. `read` does this by itself."""
        self._native.report_failure(node)

    @property
    def channels(self) -> list[int]:
        """The collection's channels now, in order."""
        return self._native.channels()

    @property
    def is_stale(self) -> bool:
        """Whether the router is cut off from the cluster, so that its table may be out of date."""
        return self._native.is_stale()

    def routes(self) -> Routes:
        """The whole table, as the cluster last stated it."""
        return decode_routes(self._native.routes())

    @operation
    async def refresh(self) -> None:
        """Waits until the table holds all that was committed before the call."""
        await self._result(self._native.refresh())

    def _begin_read(self, target: Data | int) -> tuple[_native.Stream[_native.Attempt], _native.Call[int]]:
        return self._native.read(target) if isinstance(target, int) else self._native.read_key(target)


class Router(_Router, Blocking):
    """Finds the nodes that serve a key, with no call to the cluster. Threads can share it.

    A native thread keeps its table up to date for as long as it lives. Get one from `Client.router`.
    """

    def changes(self) -> Stream[Routes]:
        """The table, each time that it or `is_stale` changes from now on."""
        return Stream(self._native.changes(), decode_routes)

    def send(self, key: Data, request: Callable[[int, OwnerRoute], T]) -> T:
        """Calls `request(channel, owner)` for the key's owner, on this thread, and returns its answer.

        It waits while the key has no owner. If `request` raises `Refused`, it is called again by a newer table, until
        the client's timeout. The last refusal is then the cause of the `UnavailableError`. Any other exception is
        passed on at once, since the owner may have acted. Nothing interrupts `request`, so it needs a timeout.
        """
        route, refusal = self._native.locate(key), None
        if route.owner:
            try:
                return request(route.channel, route.owner)
            except Refused as error:
                refusal = error
        attempts, call = self._native.send(key)
        try:
            for attempt in Stream[_native.Attempt](attempts):
                channel, owner = attempt.owner()
                try:
                    return request(channel, OwnerRoute(*owner))
                except Refused as error:
                    refusal = error
                attempt.finish(False)
            try:
                finish(self._result(call))
            except UnavailableError as error:
                raise error from refusal
            raise AssertionError("the attempts end only with an error")
        finally:
            call.cancel()

    def read(self, target: Data | int, request: Callable[[Picked], T]) -> T:
        """Calls `request(route)` for the best replica of a key's channel, or of the channel with this number.

        If it raises, the next replica is tried. If it is slow, the next is tried beside it, and the first answer wins.
        So each call has a thread of its own, must be safe to repeat, and needs a timeout. When all have failed, the
        last exception is raised.
        """
        outcomes: dict[int, Future[T]] = {}

        def run(attempt: _native.Attempt, outcome: Future[T]) -> None:
            try:
                outcome.set_result(request(self._native.replica_of(attempt)))
            except BaseException as error:
                outcome.set_exception(error)
            attempt.finish(outcome.exception() is None)

        attempts, call = self._begin_read(target)
        try:
            for attempt in Stream[_native.Attempt](attempts):
                outcome = outcomes[attempt.number] = Future()
                arguments = (run, attempt, outcome)
                context = contextvars.copy_context()
                threading.Thread(target=context.run, args=arguments, name="shardwright-read", daemon=True).start()
            return outcomes[finish(self._result(call))].result()
        finally:
            call.cancel()


class AsyncRouter(_Router, _modes.Awaitable):
    """`Router` for asyncio. Look-ups never wait, so they are plain calls. Get one from `AsyncClient.router`."""

    def changes(self) -> AsyncStream[Routes]:
        """The table, each time that it or `is_stale` changes from now on."""
        return AsyncStream(self._native.changes(), decode_routes)

    async def send(self, key: Data, request: Callable[[int, OwnerRoute], Awaitable[T]]) -> T:
        """Awaits `request(channel, owner)` for the key's owner, as `Router.send` does."""
        route, refusal = self._native.locate(key), None
        if route.owner:
            try:
                return await request(route.channel, route.owner)
            except Refused as error:
                refusal = error
        attempts, call = self._native.send(key)
        try:
            async for attempt in AsyncStream[_native.Attempt](attempts):
                channel, owner = attempt.owner()
                try:
                    return await request(channel, OwnerRoute(*owner))
                except Refused as error:
                    refusal = error
                attempt.finish(False)
            try:
                await self._result(call)
            except UnavailableError as error:
                raise error from refusal
            raise AssertionError("the attempts end only with an error")
        finally:
            call.cancel()

    async def read(self, target: Data | int, request: Callable[[Picked], Awaitable[T]]) -> T:
        """As `Router.read`, with a task for each call of `request`. Those that lose are cancelled."""
        tasks: dict[int, asyncio.Task[T]] = {}

        async def run(attempt: _native.Attempt) -> T:
            return await request(self._native.replica_of(attempt))

        def start(attempt: _native.Attempt) -> None:
            task = tasks[attempt.number] = asyncio.create_task(run(attempt))
            task.add_done_callback(lambda _: attempt.finish(not task.cancelled() and task.exception() is None))

        attempts, call = self._begin_read(target)
        try:
            async for attempt in AsyncStream[_native.Attempt](attempts):
                start(attempt)
            return await tasks[await self._result(call)]
        finally:
            call.cancel()
            for task in tasks.values():
                task.cancel()
