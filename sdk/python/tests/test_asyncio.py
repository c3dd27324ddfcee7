import asyncio
import contextlib
import gc
import inspect
import os
from collections.abc import Callable, Coroutine
from typing import Any

import pytest

import shardwright
from shardwright import AsyncAssignment, AsyncHandler, AsyncOwnership, Event, OwnerRoute, Picked, kv
from shardwright.testing import Cluster, wait_until
from support import PATIENCE, Service


def run(main: Coroutine[Any, Any, None]) -> None:
    asyncio.run(asyncio.wait_for(main, PATIENCE))


async def until(condition: Callable[[], object]) -> None:
    await asyncio.to_thread(wait_until, condition)


def test_a_cancelled_owner_commits_last_though_a_commit_was_under_way(service: Service) -> None:
    steps: list[str] = []

    class Counter(AsyncHandler):
        async def own(self, ownership: AsyncOwnership) -> None:
            try:
                while True:
                    await ownership.commit("counting")
                    steps.append("commit")
            finally:
                steps.append(f"stopping {ownership.stopping}")
                await ownership.commit("last")

        async def release(self, assignment: AsyncAssignment) -> None:
            assert assignment.ownership
            steps.append(f"release {await assignment.ownership.read_checkpoint()!r}")

    async def on_event(event: Event) -> None:
        await asyncio.sleep(0)
        steps.append(event.kind)

    async def main() -> None:
        async with service.async_worker(1, Counter(), on_event=on_event):
            await until(lambda: "commit" in steps)

    service.create(1, wait=False)
    run(main())
    assert steps[-3:] == ["stopping True", "release b'last'", "released"]
    assert service.client.checkpoint(service.name, 0).data == b"last"


@pytest.mark.parametrize("step", ["load", "own"])
def test_an_exception_fails_one_assignment(service: Service, step: str, caplog: pytest.LogCaptureFixture) -> None:
    async def callback(subject: AsyncAssignment | AsyncOwnership) -> None:
        if subject.channel == 1:
            raise OSError("the disk is gone")

    handler = AsyncHandler()
    setattr(handler, step, callback)
    events: list[Event] = []

    async def main() -> None:
        async with service.async_worker(1, handler, on_event=events.append):
            await until(lambda: "OSError: the disk is gone, in callback (test_asyncio.py:" in service.explain(1))
            await until(lambda: service.owners()[0])

    service.create(2, wait=False)
    run(main())
    assert [event.kind for event in events if event.assignment.channel == 0] == ["acquired", "released"]
    assert 'raise OSError("the disk is gone")' in caplog.text


def test_cancelling_run_stops_the_worker_and_cancels_its_loads(service: Service) -> None:
    steps: list[str] = []

    class Slow(AsyncHandler):
        async def load(self, assignment: AsyncAssignment) -> None:
            steps.append("load")
            try:
                await asyncio.Event().wait()
            finally:
                steps.append(f"cancelled {assignment.cancelled}")

        async def release(self, assignment: AsyncAssignment) -> None:
            steps.append("release")

    async def main() -> None:
        worker = service.async_worker(1, Slow(), drain_timeout=0)
        task = asyncio.create_task(worker.run())
        await until(lambda: steps)
        task.cancel()
        await asyncio.wait([task])
        assert (task.cancelled(), await worker.wait(PATIENCE)) == (True, "stopped")

    service.create(1, wait=False)
    run(main())
    assert steps == ["load", "cancelled True"]


def test_the_router_sends_and_hedges(service: Service) -> None:
    service.worker(1, zone="near")
    service.worker(2, zone="far")
    service.create(1)
    service.client.load_collection(service.name, replicas=2)
    service.settle()
    refusals = [shardwright.Refused() for _ in range(3)]

    async def ask_owner(channel: int, owner: OwnerRoute) -> str:
        if refusals:
            raise refusals.pop()
        return owner.node

    async def main() -> None:
        loser_cancelled = asyncio.Event()

        async def ask_replica(route: Picked) -> str | None:
            try:
                await asyncio.sleep(600 if route.zone == "near" else 0)
            except asyncio.CancelledError:
                loser_cancelled.set()
            return route.zone

        router = await service.cluster.async_client().router(service.name, zone="near", hedge_after=0.01)
        await router.refresh()
        assert [await router.send("a", ask_owner)] == service.owners()
        assert await router.read("a", ask_replica) == "far"
        await loser_cancelled.wait()

    run(main())


def test_a_watch_loses_nothing_to_cancelled_waits(shared: Cluster) -> None:
    async def main() -> None:
        store = shared.async_client().store
        async with await store.watch(kv.Prefix("async/")) as watch, store.lease(60) as lease:
            writes = asyncio.gather(*(store.put(f"async/{n}", "", lease=lease.id) for n in range(50)))
            keys: list[bytes] = []
            while len(keys) < 50:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(0):
                        keys.append((await anext(watch)).entry.key)
            assert len(set(await writes)) == len(set(keys)) == 50
            asyncio.get_running_loop().call_later(0.01, watch.close)
            assert [event async for event in watch] == []
        assert (await store.range(kv.Prefix("async/"))).count == 0

    run(main())


def test_a_client_serves_one_loop_after_another_and_leaves_no_descriptor(shared: Cluster) -> None:
    client = shared.async_client()

    async def main() -> None:
        assert (await client.status()).leader == "m1"
        with pytest.raises(shardwright.NotFoundError):
            await client.collection("missing")

    def descriptors() -> int:
        gc.collect()
        return len(os.listdir("/dev/fd"))

    run(main())
    before = descriptors()
    for _ in range(20):
        run(main())
    assert descriptors() - before < 20


@pytest.mark.parametrize("name", ["Client", "Router", "Store", "Worker", "Handler"])
def test_each_class_has_a_twin_with_the_same_calls(name: str) -> None:
    blocking, twin = getattr(shardwright, name), getattr(shardwright, f"Async{name}")
    public = [member for member in dir(blocking) if not member.startswith("_")]
    assert public == [member for member in dir(twin) if not member.startswith("_")]
    assert not any(inspect.iscoroutinefunction(getattr(blocking, member)) for member in public)
    assert any(inspect.iscoroutinefunction(getattr(twin, member)) for member in public)
    assert all(getattr(kind, member).__doc__ for kind in (blocking, twin) for member in public)


def test_a_worker_in_the_background_logs_why_it_ended(service: Service, caplog: pytest.LogCaptureFixture) -> None:
    async def main() -> None:
        async with service.async_worker(1) as worker:
            await asyncio.to_thread(service.cluster.wait_for_nodes, worker.id)
            await asyncio.to_thread(service.worker, 1)
            await until(lambda: f"node {worker.id} has ended: a newer process" in caplog.text)

    run(main())


def test_a_method_that_is_not_async_fails_with_that_cause(service: Service) -> None:
    class Plain(AsyncHandler):
        def load(self, assignment: AsyncAssignment) -> None: ...  # type: ignore[override]

    async def main() -> None:
        async with service.async_worker(1, Plain(), drain_timeout=0):
            service.create(1, wait=False)
            await until(lambda: "load returned nothing to await: define it with `async def`" in service.explain(0))

    run(main())
