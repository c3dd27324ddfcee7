import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import shardwright
from shardwright import Ownership, Store
from shardwright.kv import Between, Condition, Delete, Deleted, Entry, Get, Page, Prefix, Put, Txn, TxnResult, Written
from shardwright.testing import wait_until
from support import PATIENCE, Service


def keys(page: Page) -> bytes:
    return b" ".join(entry.key for entry in page.entries)


def test_keys_and_ranges(store: Store) -> None:
    first = store.put("a/1", b"\xff")
    for key, value in [("a/2", "1"), ("a/3", "3"), ("b", "é")]:
        store.put(key, value)
    assert (store.get("a/1"), store.get("a")) == (Entry(b"a/1", b"\xff", first, first, 1, None), None)
    assert keys(store.range(Prefix("a/"), descending=True)) == b"a/3 a/2 a/1"
    assert keys(store.range(Prefix("a/"), sort_by="value")) == b"a/2 a/3 a/1"
    assert keys(store.range(Between("a/2", "b"))) == b"a/2 a/3"
    assert keys(store.range(Between("a/3"))) == b"a/3 b"
    assert keys(store.range(Prefix(""), revision=first)) == b"a/1"
    page = store.range(Prefix("a/"), limit=1, keys_only=True, stale=True)
    assert (page.entries[0].value, page.more, page.count) == (b"", True, 3)
    assert store.range(Prefix("a/"), count_only=True).entries == []
    assert store.delete(Prefix("a/")) == 3

    store.compact(first + 1)
    with pytest.raises(shardwright.CompactedError):
        store.range("a/1", revision=first)


def test_transactions(store: Store) -> None:
    assert store.txn(when=[Condition.absent("mode")], then=[Put("mode", "fast")])
    assert (entry := store.get("mode"))
    nested = Txn(when=[Condition("mode", "value", "!=", "fast")], otherwise=[Get("mode")])
    swapped = store.txn(when=[Condition.unchanged(entry)], then=[nested, Put("mode", "safe", previous=True)])
    inner, written = swapped.results
    assert isinstance(inner, TxnResult)
    assert (inner.succeeded, type(inner.results[0])) == (False, Page)
    assert written == Written(swapped.revision, entry)

    again = store.txn(when=[Condition.unchanged(entry)], otherwise=[Delete("mode", previous=True)])
    assert not again
    assert isinstance(deleted := again.results[0], Deleted)
    assert [entry.value for entry in deleted.previous] == [b"safe"]


def test_a_fenced_write_needs_the_present_owner(store: Store, service: Service) -> None:
    ownerships: list[Ownership] = []
    worker = service.worker(1, ownerships.append)
    service.create(1)
    assert store.txn(then=[Put("fenced", "1")], owner=wait_until(lambda: ownerships)[0])
    worker.stop()
    wait_until(lambda: service.client.assignments(service.name) == [])
    with pytest.raises(shardwright.StaleTokenError):
        store.txn(then=[Put("fenced", "2")], owner=ownerships[0])
    assert store.get_json("fenced") == 1


def test_updates_from_many_threads_all_count(store: Store) -> None:
    with ThreadPoolExecutor(4) as pool:
        counts = pool.map(lambda _: store.update_json("count", lambda n: n + 1, default=0), range(20))
        assert sorted(counts) == list(range(1, 21))
    store.put_json("doc", {"a": ["é"]})
    assert (store.get_json("doc"), store.get_json("missing", 5)) == ({"a": ["é"]}, 5)


def test_a_watch_gives_each_change_and_ends_when_another_thread_closes_it(store: Store) -> None:
    start = store.put("w/1", "a")
    with store.watch(Prefix("w/"), start=start, previous=True) as watch, store.watch("w/1", puts=False) as deletions:
        assert next(watch).revision == start
        store.delete("w/1")
        assert (event := watch.next(PATIENCE)).is_delete
        assert event.previous
        assert (event.previous.value, deletions.next(PATIENCE).revision) == (b"a", event.revision)
        with pytest.raises(TimeoutError):
            watch.next(0.01)
        store.put("w/2", "b")
        assert watch.next(PATIENCE).entry.key == b"w/2"
        threading.Timer(0.01, watch.close).start()
        assert list(watch) == []


def test_leases(store: Store) -> None:
    lease = store.grant(60)
    store.put("leased", "1", lease=lease.id)
    store.put("leased", "2", keep_lease=True)
    assert store.txn(when=[Condition("leased", "lease", "==", lease.id)])
    assert (status := store.lease_status(lease.id))
    assert (status.ttl, status.keys, store.renew(lease.id)) == (60, [b"leased"], lease)
    store.revoke(lease.id)
    assert (store.get("leased"), store.lease_status(lease.id)) == (None, None)
    with pytest.raises(shardwright.NotFoundError):
        store.renew(lease.id)

    with store.lease(60) as kept:
        store.put("kept", "", lease=kept.id)
        assert not kept.wait_lost(0.01)
    assert store.get("kept") is None


def test_mistakes_are_refused_with_their_cause(store: Store) -> None:
    with pytest.raises(TypeError, match="str or bytes, not int"):
        store.put("a", 1)  # type: ignore[arg-type]
    with pytest.raises(TypeError, match="`range` reads several"):
        store.get(Prefix("a"))  # type: ignore[arg-type]
    with pytest.raises(TypeError, match="Get, Put, Delete or Txn"):
        store.txn(then=["a"])  # type: ignore[list-item]
    with pytest.raises(shardwright.InvalidError, match="not <="):
        store.txn(when=[Condition("a", "version", "<=", 1)])  # type: ignore[arg-type]
    with pytest.raises(ValueError, match="JSON"):
        store.put_json("a", float("nan"))
    endless: list[Txn] = []
    endless.append(Txn(then=endless))
    with pytest.raises(shardwright.InvalidError, match="nested too deeply"):
        store.txn(then=endless)


def test_a_missing_entry_is_no_condition(store: Store) -> None:
    with pytest.raises(TypeError, match=r"Condition\.absent"):
        Condition.unchanged(store.get("missing"))  # type: ignore[arg-type]
