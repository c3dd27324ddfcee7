import dataclasses
import logging
import pydoc
import threading
import urllib.error
import urllib.request
from typing import Any

import pytest

import shardwright
from shardwright import Assignment, Event, Handler, Ownership, Worker
from shardwright.testing import wait_until
from support import PATIENCE, Service


class Recorder(Handler):
    def __init__(self) -> None:
        self.calls: list[tuple[str, Assignment]] = []

    def of(self, step: str) -> list[Assignment]:
        return [assignment for called, assignment in self.calls if called == step]

    def ownership(self) -> Ownership:
        return next(load.ownership for load in reversed(self.of("load")) if load.ownership)

    def load(self, assignment: Assignment) -> None:
        self.calls.append(("load", assignment))

    def release(self, assignment: Assignment) -> None:
        self.calls.append(("release", assignment))

    def update(self, assignment: Assignment) -> None:
        self.calls.append(("update", assignment))

    def prepare(self, assignment: Assignment) -> None:
        self.calls.append(("prepare", assignment))

    def catch_up(self, assignment: Assignment) -> None:
        self.calls.append(("catch_up", assignment))

    def discard(self, assignment: Assignment) -> None:
        self.calls.append(("discard", assignment))


def test_a_hand_over_passes_the_last_commit_to_the_next_owner(service: Service) -> None:
    class Leaving(Recorder):
        def own(self, ownership: Ownership) -> None:
            ownership.wait()
            assert ownership.assignment.next_owner
            ownership.commit(f"over to {ownership.assignment.next_owner.address}")

    first, second = Leaving(), Recorder()
    events: list[Event] = []
    worker = service.worker(1, first, address="one:1", on_event=events.append)
    service.create(1)
    service.worker(2, second, address="two:2")
    old = first.ownership()
    assert (old.is_live, old.stopping, old.wait(0.01), old.wait_ended(0)) == (True, False, False, False)
    assert 0 < old.remaining <= 20

    assert worker.stop() == "stopped"
    service.settle()
    new = second.ownership()
    assert (new.checkpoint, new.read_checkpoint()) == (b"over to two:2", b"over to two:2")
    assert new.token > old.token
    assert second.of("prepare")[0].present_owner == shardwright.Peer(service.node(1), "one:1")
    assert [step for step, _ in first.calls] == ["prepare", "load", "release"]
    assert first.of("release")[0].ownership is old
    assert [(event.kind, event.assignment.token) for event in events] == [
        ("acquired", old.token),
        ("released", old.token),
    ]
    assert (old.is_live, old.remaining, old.owns("a"), old.wait_ended(PATIENCE)) == (False, 0, False, True)
    with pytest.raises(shardwright.StaleTokenError):
        old.commit("late")


def read_the_disk() -> None:
    raise OSError("the disk is gone")


@pytest.mark.parametrize("step", ["prepare", "load", "own"])
def test_an_exception_fails_one_assignment_with_its_traceback(
    service: Service, step: str, caplog: pytest.LogCaptureFixture
) -> None:
    mended = threading.Event()

    def callback(subject: Assignment | Ownership) -> None:
        if subject.channel == 1 and not mended.is_set():
            read_the_disk()

    handler = Handler()
    setattr(handler, step, callback)
    events: list[Event] = []
    service.worker(1, handler, on_event=events.append)
    service.create(3, wait=False)
    explained = str(wait_until(lambda: "OSError" in (text := service.explain(1)) and text))
    assert "OSError: the disk is gone, in read_the_disk (test_worker.py:" in explained
    assert "from callback (test_worker.py:" in explained
    record = next(record for record in caplog.records if record.levelno == logging.ERROR)
    assert f"{step} failed for the owner of {service.name}/1" in record.getMessage()
    assert "Traceback (most recent call last)" in logging.Formatter().format(record)

    def others() -> list[str]:
        return [event.kind for event in events if event.assignment.channel != 1]

    mended.set()
    service.settle()
    wait_until(lambda: len(others()) >= 2)
    assert others() == ["acquired", "acquired"]
    assert [event.kind for event in service.client.history(node=service.node(1))].count("node-up") == 1


def test_exceptions_in_release_and_on_event_stop_nothing(service: Service, caplog: pytest.LogCaptureFixture) -> None:
    class Failing(Handler):
        def release(self, assignment: Assignment) -> None:
            raise SystemExit(3)

    kinds = []

    def on_event(event: Event) -> None:
        kinds.append(event.kind)
        raise KeyError("no such metric")

    worker = service.worker(1, Failing(), on_event=on_event)
    service.create(1)
    assert worker.stop() == "stopped"
    assert kinds == ["acquired", "released"]
    assert "SystemExit: 3" in caplog.text
    assert "no such metric" in caplog.text


def test_an_on_event_that_hangs_holds_up_neither_own_nor_wait(service: Service) -> None:
    unblock = threading.Event()
    ownerships: list[Ownership] = []
    worker = service.worker(1, ownerships.append, on_event=lambda _: unblock.wait())
    service.create(3)
    wait_until(lambda: len(ownerships) == 3)
    worker.begin_stop(0)
    assert wait_until(lambda: worker.wait(0.1)) == "stopped"
    unblock.set()


def test_an_owner_is_released_though_no_thread_can_start(service: Service, monkeypatch: pytest.MonkeyPatch) -> None:
    acting, stopping = threading.Barrier(3), threading.Barrier(2)

    class Together(Recorder):
        def own(self, ownership: Ownership) -> None:
            acting.wait(PATIENCE)
            ownership.wait()
            stopping.wait(PATIENCE)

    def refuse(_: threading.Thread) -> None:
        raise RuntimeError("can't start new thread")

    handler = Together()
    worker = service.worker(1, handler, release_timeout=PATIENCE)
    service.create(2)
    acting.wait(PATIENCE)
    monkeypatch.setattr(threading.Thread, "start", refuse)
    worker.stop(0)
    assert (len(handler.of("release")), stopping.broken) == (2, False)


def test_a_slow_load_learns_that_it_is_cancelled_and_holds_up_no_other(service: Service) -> None:
    cancelled: list[bool] = []
    loading = threading.Event()

    class Slow(Handler):
        def load(self, assignment: Assignment) -> None:
            if assignment.channel == 0:
                cancelled.append(assignment.wait_cancelled(0))
                loading.set()
                cancelled.append(assignment.wait_cancelled(PATIENCE))
                raise RuntimeError("given up")

    worker = service.worker(1, Slow())
    service.create(2, wait=False)
    assert loading.wait(PATIENCE)
    wait_until(lambda: service.owners() == [None, worker.id])
    worker.stop(0)
    wait_until(lambda: len(cancelled) > 1)
    assert cancelled == [False, True]


def test_readers_and_segments_follow_an_owners_commits(service: Service) -> None:
    handler = Recorder()
    service.worker(1, handler)
    service.create(1)
    service.client.load_collection(service.name)
    service.settle()
    ownership = handler.ownership()
    version = ownership.commit(b"\x00\xff", add={"a": 10}, expect_version=0)
    update = wait_until(lambda: handler.of("update"))[-1]
    assert (update.kind, update.checkpoint, update.version, update.ownership) == ("reader", b"\x00\xff", version, None)
    (segment,) = (load for load in handler.of("load") if load.kind == "segment")
    assert (segment.item, segment.rows) == (("segment", service.name, 0, "a"), 10)

    with pytest.raises(shardwright.ConflictError):
        ownership.commit("old", expect_version=0)
    with pytest.raises(shardwright.LimitError):
        ownership.commit("x" * 20_000)
    with pytest.raises(TypeError):
        ownership.commit("", drop="a")
    ownership.commit("", drop=["a"])
    assert wait_until(lambda: handler.of("release"))[0].item == segment.item


def test_checkpoints_are_not_empty_for_lack_of_a_range(service: Service) -> None:
    service.worker(1, handler := Recorder())
    service.create(1)
    (load,) = handler.of("load")
    assert [part.range for part in load.checkpoints] == [load.range]
    from_release_1 = dataclasses.replace(load, checkpoint=b"41", range=None)
    (part,) = from_release_1.checkpoints
    assert (part.checkpoint, str(part.range)) == (b"41", "0/1:0000000000000000-ffffffffffffffff")
    assert dataclasses.replace(from_release_1, kind="segment").checkpoints == ()


def test_a_standby_catches_up_and_takes_over(service: Service) -> None:
    first, second, third = Recorder(), Recorder(), Recorder()
    worker = service.worker(1, first)
    service.create(1)
    service.worker(2, second)
    service.client.alter_collection(service.name, standbys=1)
    wait_until(lambda: service.client.routes(service.name).channels[0].standbys)
    first.ownership().commit("7")
    wait_until(lambda: [call for call in second.of("catch_up") if call.checkpoint == b"7"])
    worker.stop()
    service.worker(3, third)
    wait_until(lambda: second.of("load") and third.of("prepare"))
    assert second.ownership().assignment.standby

    service.client.alter_collection(service.name, standbys=0)
    wait_until(lambda: third.of("discard"))


def test_splits_and_merges_give_ranges_and_inherited_checkpoints(service: Service) -> None:
    class Elastic(Recorder):
        def own(self, ownership: Ownership) -> None:
            ownership.wait()
            ownership.commit(f"end of {ownership.channel}")

    handler = Elastic()
    service.worker(1, handler, ranges=True)
    service.create(1, elastic=True)
    service.client.split_channel(service.name, 0)
    service.settle()
    halves = [load.ownership for load in handler.of("load")[1:] if load.ownership]
    for half in halves:
        assert half.range
        assert half.checkpoints == (shardwright.RangeCheckpoint(0, half.range, b"end of 0"),)
        assert half.assignment.succeeds == (0,)
        half.report_key("a")
    router = service.client.router(service.name)
    for key in map(str, range(20)):
        assert [half.channel for half in halves if half.owns(key)] == [router.channel_of(key)]

    service.client.merge_channels(service.name, 1, 2)
    service.settle()
    assert [part.checkpoint for part in handler.ownership().checkpoints] == [b"end of 1", b"end of 2"]


def test_options_and_reports_reach_the_cluster(service: Service) -> None:
    handler = Recorder()
    options: dict[str, Any] = {"zone": "a", "labels": {"disk": "ssd"}, "capacity": 3, "max_rows": 9, "query": False}
    service.worker(1, handler, address="here:1", resources={"cpu": 8}, **options)
    service.worker(2, data=False, streaming=True)
    service.create(1)
    node = service.node_info(1)
    assert (node.labels, node.capacity, node.max_rows) == ({"zone": "a", "disk": "ssd"}, 3, 9)
    assert (node.service, node.address, node.roles) == (service.name, "here:1", ["data"])
    assert (service.node_info(2).roles, service.node_info(2).streaming) == (["query"], True)

    def reported() -> bool:
        handler.ownership().report(cpu=2.5)
        return service.node_info(1).resources["cpu"] == shardwright.views.ResourceUse(2.5, 8, False)

    wait_until(reported)
    with pytest.raises(shardwright.InvalidError):
        handler.of("load")[0].report(cpu=float("nan"))


def test_a_restart_keeps_its_place(service: Service) -> None:
    worker = service.worker(1, restart_grace=600)
    service.worker(2)
    service.create(4, on_restart="wait")
    before = service.owners()
    service.client.permit_nodes(worker.id)
    with pytest.raises(shardwright.ConflictError):
        service.client.permit_nodes(service.node(2))
    worker.stop()
    wait_until(lambda: (node := service.node_info(1)).restarting and node.permit == "used")
    service.worker(1)
    service.client.wait_for_node(worker.id)
    assert service.owners() == before


def test_a_worker_says_why_it_ended(service: Service) -> None:
    first = service.worker(1)
    assert first.wait(0) is None
    second = service.worker(1, address="second:1")
    with pytest.raises(shardwright.ReplacedError):
        first.run()
    wait_until(lambda: service.node_info(1).address == "second:1")
    service.client.remove_node(second.id)
    assert second.run() == "removed"


def test_a_worker_in_the_background_logs_why_it_ended(service: Service, caplog: pytest.LogCaptureFixture) -> None:
    node = service.worker(1).id
    service.worker(1, address="second:1")
    wait_until(lambda: f"node {node} has ended: a newer process" in caplog.text)
    wait_until(lambda: service.node_info(1).address == "second:1")
    service.client.remove_node(node)
    wait_until(lambda: f"node {node} has ended: it was removed" in caplog.text)


def test_probes_follow_the_worker(service: Service) -> None:
    health = shardwright.Health()
    address = health.serve("127.0.0.1:0")

    def get(path: str) -> tuple[int, str]:
        try:
            response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{address}{path}")
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.read().decode()

    assert (get("/readyz")[0], health.why_not_ready) == (503, "no worker has started")
    worker = service.worker(1, health=health)
    wait_until(lambda: health.is_ready)
    assert get("/readyz")[0] == 200
    assert f'shardwright_worker_ready{{node="{worker.id}"}} 1' in get("/metrics")[1]
    assert "shardwright_worker_ready" in health.metrics()
    worker.stop()
    assert (get("/healthz")[0], health.is_alive) == (503, False)
    health.close()
    assert health.serve(address) == address


def test_mistakes_are_refused_with_their_cause(client: shardwright.Client) -> None:
    async def own(_: Ownership) -> None: ...

    with pytest.raises(TypeError, match="AsyncWorker"):
        Worker(client, "w", own)
    with pytest.raises(TypeError, match="instance of Handler"):
        Worker(client, "w", Handler)  # type: ignore[arg-type]
    with pytest.raises(TypeError, match="must be a Client"):
        Worker("127.0.0.1:7400", "w")  # type: ignore[arg-type]
    with pytest.raises(shardwright.InvalidError, match="bad name"):
        Worker(client, "bad name").start()
    with pytest.raises(shardwright.InvalidError, match="0 seconds or more"):
        Worker(client, "w", drain_timeout=-1).start()
    with pytest.raises(RuntimeError, match="not been started"):
        Worker(client, "w").stop()


@pytest.mark.parametrize("kind", [Ownership, shardwright.AsyncOwnership])
def test_help_shows_what_an_owner_starts_from(kind: type) -> None:
    lines = {line.strip(" |") for line in pydoc.plain(pydoc.render_doc(kind)).splitlines()}
    assert {"collection", "channel", "token", "checkpoint", "assignment"} <= lines
