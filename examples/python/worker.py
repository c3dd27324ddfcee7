"""A Shardwright worker on nothing but generated gRPC stubs. Put your work in take_up and give_up."""

import argparse
import asyncio
import contextlib
import json
import signal
import sys
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

import grpc
from shardwright.v1 import worker_pb2 as pb
from shardwright.v1.worker_pb2_grpc import WorkersStub

KINDS = {pb.ASSIGNMENT_KIND_OWNER: "owner", pb.ASSIGNMENT_KIND_READER: "reader"}
MISTAKES = (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED)


@dataclass
class Worker:
    hello: pb.Hello
    members: list[str]
    held: dict[int, pb.Load] = field(default_factory=dict)
    lease: float = 5.0
    lease_end: float | None = None
    obeyed: tuple[int, int] = (0, 0)
    obeyed_on_stream: bool = False
    outbox: asyncio.Queue[pb.NodeMessage] = field(default_factory=asyncio.Queue)
    done: bool = False

    def take_up(self, load: pb.Load) -> None:
        """Must be quick, like give_up: heartbeats share this thread."""
        self.print("acquired", load, time.monotonic())

    def give_up(self, load: pb.Load, event: str, at: float) -> None:
        self.print(event, load, at)

    def print(self, event: str, load: pb.Load, at: float) -> None:
        line = {
            "at_ms": int((time.time() - time.monotonic() + at) * 1000),
            "node": self.hello.node,
            "event": event,
            "kind": KINDS.get(load.kind, "segment"),
            "collection": load.collection,
            "channel": load.channel,
        }
        line |= {"segment": load.segment or None, "replica": load.replica or None, "token": load.token or None}
        print(json.dumps(line), flush=True)

    def report(self, id: int) -> pb.Report:
        if (load := self.held.get(id)) is None:
            return pb.Report(id=id, status=pb.REPORT_STATUS_RELEASED)
        status = pb.REPORT_STATUS_SERVING if serves(load) else pb.REPORT_STATUS_PREPARED
        return pb.Report(id=id, status=status, version=load.version)

    def drop(self, id: int, event: str, at: float) -> None:
        if (load := self.held.pop(id, None)) and serves(load):
            self.give_up(load, event, at)

    def lose_owners(self, at: float) -> None:
        for load in list(self.held.values()):
            if load.kind == pb.ASSIGNMENT_KIND_OWNER:
                self.drop(load.id, "lost", at)

    def check_lease(self) -> None:
        """Comes before every message, so that nothing is obeyed after a pause."""
        if self.lease_end is not None and time.monotonic() >= self.lease_end:
            self.lose_owners(self.lease_end)
            self.lease_end = None
            raise ConnectionError("the lease ran out")

    def renew(self, lease: pb.Lease) -> None:
        self.lease = lease.length_ms / 1000
        self.lease_end = max(self.lease_end or 0, lease.stamp / 1e9 + self.lease)

    def welcome(self, welcome: pb.Welcome) -> None:
        if welcome.epoch < self.hello.epoch:
            raise ConnectionError("the member is of an earlier epoch")
        if welcome.epoch > self.hello.epoch:
            self.lose_owners(time.monotonic())
            self.obeyed = (0, 0)
            self.hello.watermark.Clear()
        if welcome.HasField("watermark"):
            if is_ahead(self.hello.watermark, welcome.watermark):
                self.refuse_stale_leader()
            self.hello.watermark.CopyFrom(welcome.watermark)
        self.obeyed_on_stream = False
        self.hello.cluster_id, self.hello.epoch = welcome.cluster_id, welcome.epoch
        self.members[:0] = [member for member in welcome.members if member not in self.members]
        self.renew(welcome.lease)
        if welcome.warning:
            print(welcome.warning, file=sys.stderr)
        self.outbox.put_nowait(pb.NodeMessage(holdings=pb.Holdings(reports=map(self.report, self.held))))

    def refuse_stale_leader(self) -> None:
        self.lose_owners(time.monotonic())
        raise ConnectionError("the cluster has gone back to an old copy of its data, and must be restored")

    def obey(self, commands: pb.Commands) -> None:
        if (commands.term, commands.sequence) <= self.obeyed:
            return None if self.obeyed_on_stream else self.refuse_stale_leader()
        self.obeyed, self.obeyed_on_stream = (commands.term, commands.sequence), True
        watermark = self.hello.watermark
        if commands.term > watermark.term:
            watermark.term, watermark.nonce = commands.term, 0
        watermark.token = max([watermark.token, *(load.token for load in commands.loads)])
        for id in commands.releases:
            self.drop(id, "released", time.monotonic())
        for load in commands.loads:
            self.check_lease()
            before = self.held.get(load.id)
            if serves(load) and not (before and serves(before)):
                self.take_up(load)
            if serves(load) or not before:
                self.held[load.id] = load
        ids = [*commands.releases, *(load.id for load in commands.loads)]
        self.outbox.put_nowait(pb.NodeMessage(reports=pb.Reports(reports=map(self.report, ids))))

    def stop(self) -> None:
        """The first signal asks for a drain. The second, or 30 seconds, ends it."""
        if self.hello.stopping:
            return self.leave()
        self.hello.stopping = True
        self.outbox.put_nowait(pb.NodeMessage(stopping=pb.Stopping()))
        asyncio.get_running_loop().call_later(30, self.leave)

    def leave(self) -> None:
        with contextlib.suppress(ConnectionError):
            self.check_lease()
        for id in list(self.held):
            self.drop(id, "released", time.monotonic())
        self.done = True
        self.outbox.put_nowait(pb.NodeMessage(goodbye=pb.Goodbye()))

    async def outgoing(self, outbox: asyncio.Queue[pb.NodeMessage]) -> AsyncIterator[pb.NodeMessage]:
        self.hello.stamp = beat = time.monotonic_ns()
        yield pb.NodeMessage(hello=self.hello)
        while True:
            with contextlib.suppress(TimeoutError):
                yield await asyncio.wait_for(outbox.get(), self.lease / 20)
            if time.monotonic_ns() - beat >= self.lease / 5 * 1e9:
                beat = time.monotonic_ns()
                yield pb.NodeMessage(heartbeat=pb.Heartbeat(stamp=beat))

    async def attach(self, channel: grpc.aio.Channel) -> None:
        self.outbox = asyncio.Queue()
        stream = aiter(WorkersStub(channel).Attach(self.outgoing(self.outbox)))
        while True:
            # Silence for two heartbeats leaves time to try the other members.
            left = (self.lease_end or float("inf")) - time.monotonic()
            message = await asyncio.wait_for(anext(stream), min(left, self.lease * 2 / 5))
            self.check_lease()
            match message.WhichOneof("message"):
                case "welcome" if (message.welcome.service or "default") != (self.hello.service or "default"):
                    self.outbox.put_nowait(pb.NodeMessage(goodbye=pb.Goodbye()))
                    await asyncio.sleep(3)
                    raise ConnectionError("a member of release 1 ignored the service: run `cluster upgrade`")
                case "welcome" if not self.done:
                    self.welcome(message.welcome)
                case "lease":
                    self.renew(message.lease)
                case "commands" if not self.done:
                    self.obey(message.commands)
                case "drained" | "dismissed":
                    self.leave()

    async def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self.stop)
        while not self.done:
            self.members.append(self.members.pop(0))
            try:
                self.check_lease()
                async with grpc.aio.insecure_channel(self.members[-1]) as channel:
                    await self.attach(channel)
            except (grpc.aio.AioRpcError, OSError, StopAsyncIteration) as error:
                if self.done:
                    return
                cause = error.details() if isinstance(error, grpc.aio.AioRpcError) else repr(error)
                print(f"{self.members[-1]}: {cause}", file=sys.stderr)
                if isinstance(error, grpc.aio.AioRpcError) and error.code() in MISTAKES and not self.hello.epoch:
                    sys.exit(1)
                await asyncio.sleep(0.02 if self.lease_end else 0.5)


def is_ahead(node: pb.Watermark, leader: pb.Watermark) -> bool:
    """Whether the node has seen history that the leader lacks."""
    other_leader = node.nonce != leader.nonce and 0 not in (node.nonce, leader.nonce)
    return node.term > leader.term or node.token > leader.token or (node.term == leader.term and other_leader)


def serves(load: pb.Load) -> bool:
    """An owner without a token is only prepared, and must not act."""
    return load.kind != pb.ASSIGNMENT_KIND_OWNER or load.HasField("token")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--id", required=True)
    parser.add_argument("--endpoints", default="127.0.0.1:7400")
    parser.add_argument("--service", default="default")
    args = parser.parse_args()
    hello = pb.Hello(node=args.id, incarnation=time.time_ns() // 1000, data=True, query=True, supported_version=2)
    hello.service = args.service
    asyncio.run(Worker(hello, args.endpoints.split(",")).run())
