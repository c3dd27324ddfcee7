import asyncio
import threading
from typing import NoReturn

import pytest

import shardwright
from shardwright import NewSegment, OwnerRoute, Picked, Refused
from support import PATIENCE, Service


@pytest.fixture
def zones(service: Service) -> Service:
    """One channel, with a segment and a replica in each of the zones near and far."""
    service.worker(1, zone="near", address="near:1")
    service.worker(2, zone="far", address="far:1")
    service.create(1)
    service.client.set_checkpoint(service.name, 0, b"\xff")
    service.client.edit_segments(service.name, add=[NewSegment("a", 0, 10)])
    service.client.load_collection(service.name, replicas=2)
    service.settle()
    return service


def test_look_ups_follow_a_move_and_a_split(service: Service) -> None:
    service.worker(1, ranges=True, address="one:1")
    service.create(1, elastic=True)
    router = service.client.router(service.name)
    route = router.locate("a")
    assert route is router.locate(b"a")
    assert route.owner == router.owner(0)
    assert route.owner
    assert (route.owner.address, router.owner(9), router.pick(0)) == ("one:1", None, None)

    service.worker(2, ranges=True)
    with router.changes() as changes:
        service.client.move_assignments(service.name, service.node(1), service.node(2), owner=0)
        next(table for table in changes if (owner := table.channels[0].owner) and owner.node == service.node(2))
    assert (owner := router.locate("a").owner)
    assert owner.token > route.owner.token

    service.client.unpin(service.name)
    service.client.split_channel(service.name, 0)
    service.settle()
    router.refresh()
    assert router.channels == [1, 2]
    assert "a" in (router.locate("a").range or ())


def test_send_waits_for_an_owner_and_tries_again_only_when_refused(service: Service) -> None:
    service.create(1, wait=False)
    impatient = service.client.with_timeout(1).router(service.name)
    with pytest.raises(shardwright.UnavailableError, match="no owner of channel 0"):
        impatient.send("a", lambda channel, owner: None)

    errors: list[Exception] = [ConnectionResetError(), Refused(), Refused(), Refused()]

    def request(channel: int, owner: OwnerRoute) -> tuple[int, str]:
        if errors:
            raise errors.pop()
        return channel, owner.node

    router = service.client.router(service.name)
    service.worker(1)
    with pytest.raises(ConnectionResetError):
        router.send("a", request)
    assert router.send("a", request) == (0, service.node(1))


def test_a_send_that_times_out_has_the_last_refusal_as_its_cause(service: Service) -> None:
    service.worker(1)
    service.create(1)
    refusals: list[Refused] = []

    def refuse(channel: int, owner: OwnerRoute) -> NoReturn:
        refusals.append(Refused("connection refused"))
        raise refusals[-1]

    async def send_in_a_task() -> None:
        router = await service.cluster.async_client().with_timeout(1).router(service.name)
        await router.send("a", refuse)

    with pytest.raises(shardwright.UnavailableError) as raised:
        service.client.with_timeout(1).router(service.name).send("a", refuse)
    assert raised.value.__cause__ is refusals[-1]
    with pytest.raises(shardwright.UnavailableError) as raised:
        asyncio.run(send_in_a_task())
    assert raised.value.__cause__ is refusals[-1]


def test_replicas_are_ordered_by_zone_and_by_failures(zones: Service) -> None:
    router = zones.client.router(zones.name, zone="near")
    near, far = router.replicas(0)
    assert (near.address, near.checkpoint, near.stale, far.zone) == ("near:1", b"\xff", False, "far")
    assert [(segment.id, segment.address) for segment in near.segments] == [("a", "near:1")]
    assert router.pick(0) is near
    router.report_failure(near.node)
    assert router.pick(0) is far


def test_read_fails_over_and_raises_the_last_exception(zones: Service) -> None:
    router = zones.client.router(zones.name, zone="near", hedge_after=PATIENCE)
    asked = []

    def request(route: Picked) -> str:
        asked.append(route.zone)
        if route.zone == "near":
            raise ConnectionRefusedError
        return route.address

    assert (router.read("a", request), asked) == ("far:1", ["near", "far"])
    with pytest.raises(ZeroDivisionError):
        router.read(0, lambda route: 1 / 0)
    with pytest.raises(shardwright.NotFoundError, match="no channel 5"):
        router.read(5, request)


def test_read_asks_the_next_replica_while_one_hangs(zones: Service) -> None:
    answered = threading.Event()
    router = zones.client.router(zones.name, zone="near", hedge_after=0.01)
    assert (
        router.read("a", lambda route: "late" if route.zone == "near" and answered.wait(PATIENCE) else route.zone)
        == "far"
    )
    answered.set()
