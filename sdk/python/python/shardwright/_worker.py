"""`Worker` and `AsyncWorker`: how a node is started and stopped."""

import asyncio
import atexit
import contextlib
import inspect
import math
import os
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any, ClassVar, Generic, Literal, Self, TypeAlias, TypeVar

from . import _native
from ._assignment import AssignmentData, Event, EventKind
from ._callbacks import Callbacks
from ._client import BaseClient
from ._decode import decode
from ._handler import AsyncHandler, Handler
from ._health import Health
from ._options import WorkerOptions
from ._ownership import AsyncOwnership, Ownership
from ._process import logger
from ._signals import stop_on_signals
from ._streams import AsyncStream, Stream
from ._tasks import TaskRunner
from ._threads import ThreadRunner, start_thread
from ._types import Path, Seconds, seconds
from ._waiting import SIGNAL_CHECK_SECONDS, block, suspend
from .errors import Error, ReplacedError

Exit: TypeAlias = Literal["stopped", "replaced", "removed"]
"""Why a worker ended: it was asked to, a newer process took its id, or an operator removed the node."""

H = TypeVar("H")
T = TypeVar("T")

# After the end of a worker, its last events are waited for until one call of `on_event` has taken this long.
_EVENT_SECONDS = 5

# Those that have been started, until their last call. So a worker runs on if its user drops it.
_running: set["_Worker[Any]"] = set()


def _deadline(timeout: Seconds | None) -> float:
    return math.inf if timeout is None else time.monotonic() + seconds(timeout)


def _log_end(node: str, ended: _native.Call[Exit]) -> None:
    """Outside `run` the program goes on without its worker, and nothing else would tell it so."""
    try:
        exit = ended.result()
    except Error as error:
        logger.error("node %s has ended: %s", node, error)
        return
    if exit == "replaced":
        logger.error("node %s has ended: a newer process has joined with its id", node)
    elif exit == "removed":
        logger.warning("node %s has ended: it was removed from the cluster", node)


class _Worker(Generic[H]):
    _handler_class: ClassVar[type[Handler | AsyncHandler]]

    def __init__(
        self,
        client: BaseClient,
        id: str,
        handler: H | None = None,
        *,
        address: str = "",
        service: str | None = None,
        zone: str | None = None,
        labels: Mapping[str, str] | None = None,
        data: bool = True,
        query: bool = True,
        streaming: bool = False,
        capacity: int = 1,
        max_rows: int | None = None,
        resources: Mapping[str, float] | None = None,
        ranges: bool = False,
        drain_timeout: Seconds = 30,
        release_timeout: Seconds | None = None,
        restart_grace: Seconds | None = None,
        state_dir: Path | None = None,
        health: Health | None = None,
        on_event: Callable[[Event], object] | None = None,
    ) -> None:
        """Describes a node. `run`, `start` or `with` starts it, and checks these options.

        Args:
            client: It gives the endpoints and the credentials.
            id: The node's stable id.
            handler: A handler, or a function that stands for its method `own`.
            address: Where routers reach this node. The cluster only passes it on.
            service: It gets only the assignments of this service's collections. Default: "default".
            zone: Its label "zone", for a cluster whose setting `spread-by` names that.
            labels: More labels, which groups can filter by.
            data: Whether it may own channels.
            query: Whether it may hold readers and segments.
            streaming: It is preferred for readers, and takes no segments.
            capacity: Its size relative to the other nodes.
            max_rows: The most rows of segments that it may hold.
            resources: How much it has of what its assignments report, such as `{"cpu": 8}`.
            ranges: The handler understands channels that split and merge. Only then does it get any.
            drain_timeout: How long a stop waits for other nodes to take over.
            release_timeout: How long an owner may take to let go. Default: one lease.
            restart_grace: A stop means that it will be back within this time, so its share is kept for it.
            state_dir: A local directory. With it, a restart after a crash need not wait for the old lease to end.
            health: Where to report its readiness and metrics.
            on_event: It is called for each event, in order. An `AsyncWorker` awaits what it returns, if it can.
        """
        if not isinstance(client, BaseClient):
            raise TypeError(f"the first argument must be a Client or an AsyncClient, not {type(client).__name__}")
        self.id = id
        self.health = health or Health()
        self._client, self._on_event = client, on_event
        self._callbacks = Callbacks(id, handler, self._handler_class)
        if self._handler_class is Handler and inspect.iscoroutinefunction(on_event):
            raise TypeError("on_event is async: give it to an AsyncWorker")
        self._options = WorkerOptions(
            address=address,
            service=service,
            labels={**(labels or {}), **({"zone": zone} if zone else {})},
            data=data,
            query=query,
            streaming=streaming,
            capacity=capacity,
            max_rows=max_rows,
            resources=dict(resources or {}),
            ranges=ranges,
            drain_timeout=drain_timeout,
            release_timeout=release_timeout,
            restart_grace=restart_grace,
            state_dir=state_dir,
        )
        self._started: _native.Worker | None = None
        self._events_begun = 0
        self._in_run = False

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    def begin_stop(self, drain_timeout: Seconds | None = None) -> None:
        """Begins what `stop` does, and returns at once. Any thread, callback or signal handler can call it."""
        self._native.begin_stop(drain_timeout)

    @property
    def _native(self) -> _native.Worker:
        if self._started is None:
            raise RuntimeError(f"worker {self.id} has not been started")
        return self._started

    def _start(self) -> tuple[Any, Any]:
        """Returns the native streams of requests and of events."""
        if self._started is not None:
            raise RuntimeError(f"worker {self.id} has been started already: make a new one")
        self._started, requests, events = _native.Worker.start(
            self._client._native, self.id, self._options, self._callbacks.steps(), self.health._native
        )
        _running.add(self)
        return requests, events

    def _to_event(self, fields: tuple[EventKind, int, Any]) -> Event:
        kind, at_ms, assignment = fields
        self._events_begun += 1
        return Event(self.id, kind, at_ms, decode(AssignmentData, assignment.fields()))

    def _waits_for_events(self, deadline: float) -> Iterator[float]:
        """How long to wait for the last events, one wait after another while `on_event` makes progress."""
        begun = -1
        while begun != self._events_begun and (left := deadline - time.monotonic()) > 0:
            begun = self._events_begun
            yield min(left, _EVENT_SECONDS)

    def _on_event_failed(self, event: Event) -> None:
        logger.exception("node %s: on_event failed for the %s", self.id, event.assignment)

    def _unless_replaced(self, exit: Exit | None) -> Exit:
        if exit == "replaced":
            raise ReplacedError(f"a newer process has joined as node {self.id}")
        return exit or "stopped"


class Worker(_Worker[Handler | Callable[[Ownership], object]]):
    """A node. It registers, keeps its lease and follows the leader on a native thread, which never needs the GIL.

    An unreachable cluster never ends it. If the program ends first, it releases everything without a drain.
    """

    _handler_class = Handler
    _events: threading.Thread | None = None

    def run(self) -> Exit:
        """Starts it if need be, and waits until it ends. It raises `ReplacedError` if a newer process takes its id.

        On the main thread, Ctrl-C or SIGTERM drains it. A second one cuts the drain short, and a third kills.
        """
        self._in_run = True
        if self._started is None:
            self.start()
        with stop_on_signals(self._native):
            return self._unless_replaced(self.wait())

    def start(self) -> Self:
        """Starts it in the background, and returns without waiting for the cluster. It handles no signals."""
        requests, events = self._start()
        start_thread(f"shardwright-{self.id}", self._serve, Stream(requests))
        if self._on_event:
            stream = Stream(events, self._to_event)
            self._events = start_thread(f"shardwright-{self.id}-events", self._pass_on, stream, self._on_event)
        return self

    def stop(self, drain_timeout: Seconds | None = None) -> Exit:
        """Has other nodes take over, releases what remains after the drain timeout, and waits for the end.

        An interruption, such as Ctrl-C, cuts the drain short. In a callback, use `begin_stop`.
        """
        self.begin_stop(drain_timeout)
        try:
            return self.wait() or "stopped"
        finally:
            self.begin_stop(0)

    def wait(self, timeout: Seconds | None = None) -> Exit | None:
        """Waits for the end, or returns None at the timeout. It raises if the cluster never accepted the worker."""
        ended, deadline = self._native.wait(), _deadline(timeout)
        if not block(ended, timeout):
            return None
        if self._events and self._events is not threading.current_thread():
            for limit in self._waits_for_events(deadline):
                self._events.join(limit)
        return ended.result()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _serve(self, requests: Stream[Any]) -> None:
        try:
            ThreadRunner(self._callbacks).serve(requests)
        finally:
            self.begin_stop(0)
            _running.discard(self)
        if not self._in_run:
            block(ended := self._native.wait())
            _log_end(self.id, ended)

    def _pass_on(self, events: Stream[Event], on_event: Callable[[Event], object]) -> None:
        for event in events:
            try:
                on_event(event)
            except BaseException:
                self._on_event_failed(event)


class AsyncWorker(_Worker[AsyncHandler | Callable[[AsyncOwnership], Awaitable[object]]]):
    """`Worker` for asyncio. Its calls are tasks of the loop that starts it, and a blocked loop costs it no lease.

    If that loop shuts down first, it releases everything without a drain.
    """

    _handler_class = AsyncHandler
    _events: asyncio.Task[None] | None = None

    async def run(self) -> Exit:
        """As `Worker.run`. If its task is cancelled, it drains first."""
        self._in_run = True
        if self._started is None:
            self.start()
        with stop_on_signals(self._native):
            try:
                # A signal that another thread takes does not wake the loop.
                while (exit := await self.wait(5 * SIGNAL_CHECK_SECONDS)) is None:
                    pass
            except asyncio.CancelledError:
                await self.stop()
                raise
        return self._unless_replaced(exit)

    def start(self) -> Self:
        """Starts it on the running loop, and returns without waiting for the cluster. It handles no signals."""
        loop = asyncio.get_running_loop()
        requests, events = self._start()
        self._runner = TaskRunner(self._callbacks)
        self._requests = loop.create_task(self._serve_requests(AsyncStream(requests)))
        self._requests.add_done_callback(self._on_served)
        if self._on_event:
            self._events = loop.create_task(self._serve(AsyncStream(events, self._to_event), self._pass_on))
        return self

    async def stop(self, drain_timeout: Seconds | None = None) -> Exit:
        """As `Worker.stop`. Cancelling it cuts the drain short."""
        self.begin_stop(drain_timeout)
        try:
            return await self.wait() or "stopped"
        finally:
            self.begin_stop(0)

    async def wait(self, timeout: Seconds | None = None) -> Exit | None:
        """As `Worker.wait`."""
        ended, deadline = self._native.wait(), _deadline(timeout)
        if not await suspend(ended, timeout):
            return None
        if self._events and self._events is not asyncio.current_task():
            for limit in self._waits_for_events(deadline):
                await asyncio.wait([self._events], timeout=limit)
        return ended.result()

    async def __aenter__(self) -> Self:
        return self.start()

    async def __aexit__(self, *exception: object) -> None:
        await self.stop()

    async def _serve(self, stream: AsyncStream[T], handle: Callable[[T], Awaitable[None]]) -> None:
        while True:
            try:
                async for item in stream:
                    await handle(item)
                return
            except asyncio.CancelledError:
                # The loop is shutting down, and waits for this task. The releases still need it.
                self._runner.loop_is_closing()
                self.begin_stop(0)

    async def _serve_requests(self, requests: AsyncStream[Any]) -> None:
        await self._serve(requests, self._runner.start)
        if not self._in_run:
            await suspend(ended := self._native.wait())
            _log_end(self.id, ended)

    def _on_served(self, _: object) -> None:
        self.begin_stop(0)
        _running.discard(self)

    async def _pass_on(self, event: Event) -> None:
        try:
            if self._on_event and inspect.isawaitable(result := self._on_event(event)):
                await result
        except Exception:
            self._on_event_failed(event)


@atexit.register
def _stop_all() -> None:
    workers = list(_running)
    for worker in workers:
        worker.begin_stop(0)
    for worker in workers:
        # An asyncio worker has no loop left to release on.
        if isinstance(worker, Worker):
            with contextlib.suppress(Error):
                worker.wait()


os.register_at_fork(after_in_child=_running.clear)
