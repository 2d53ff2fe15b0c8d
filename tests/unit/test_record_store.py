import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from scenelab.errors import ScenelabError
from scenelab.storage import record_store
from scenelab.storage.cache import get_kind_directory
from scenelab.storage.record_store import SLOT_COUNT, RecordStore

pytestmark = pytest.mark.usefixtures("cache")


def open_store(**namespace):
    return RecordStore("features", namespace)


def list_segments():
    return sorted(get_kind_directory("features").glob("*/*.records"))


def test_values_round_trip_within_their_namespace():
    store = open_store()
    assert store.get_many(["../寺"]) == [None]
    store.put_many({"../寺": b"value", "empty": b""})
    for reader in (store, open_store()):
        assert reader.get_many(["../寺", "missing", "empty"]) == [b"value", None, b""]
    assert open_store(other=1).get_many(["empty"]) == [None]


def test_newest_value_of_a_key_is_read():
    for value in (b"1", b"2", b"3"):
        open_store().put_many({"key": value})
    assert open_store().get_many(["key"]) == [b"3"]


def test_runs_that_write_one_record_each_share_a_segment():
    for number in range(20):
        open_store().put_many({str(number): b"value"})
    assert len(list_segments()) == 1


def test_full_segments_are_continued_in_new_ones(monkeypatch):
    monkeypatch.setattr(record_store, "MAX_RECENT_RECORD_COUNT", 100)
    values = {str(number): str(number).encode() for number in range(2 * SLOT_COUNT + 1)}
    store = open_store()
    store.get_many([])
    store.put_many(values)
    assert store.get_many(values) == list(values.values())
    assert len(list_segments()) == 3

    monkeypatch.setattr(record_store, "MAX_SEGMENT_BYTES", 100_000)
    large_values = {key: key.encode() * 90_000 for key in "abc"}
    store.put_many(large_values)
    assert open_store().get_many(large_values) == list(large_values.values())
    assert len(list_segments()) == 5


def test_each_host_appends_to_its_own_segment(monkeypatch):
    for host in ("a", "b"):
        monkeypatch.setattr("platform.node", lambda host=host: host)
        open_store().put_many({host: host.encode()})
    assert len(list_segments()) == 2
    assert open_store().get_many("ab") == [b"a", b"b"]


def test_concurrent_writers_lose_nothing():
    keys = [str(number) for number in range(40)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: open_store().put_many({key: key.encode()}), keys))
    assert open_store().get_many(keys) == [key.encode() for key in keys]


def test_lock_of_a_suspended_process_does_not_block_a_write(monkeypatch):
    monkeypatch.setattr(record_store, "LOCK_TIMEOUT_SECONDS", 0)
    suspended_store = open_store()
    suspended_store.put_many({"a": b"a"})
    with suspended_store._lock_segments():
        open_store().put_many({"b": b"b"})
    assert len(list_segments()) == 2
    assert open_store().get_many("ab") == [b"a", b"b"]


def test_damage_never_gives_a_wrong_value_and_is_repaired_by_a_write(rng):
    values = {str(number): rng.bytes(3000) for number in range(10)}
    for trial in range(30):
        shutil.rmtree(get_kind_directory("features"), ignore_errors=True)
        open_store().put_many(values)
        (segment,) = list_segments()
        content = bytearray(segment.read_bytes())
        position = rng.integers(200 if trial % 3 == 0 else len(content))
        if trial % 2:
            del content[position:]
        else:
            content[position : position + 50] = rng.bytes(50)
        segment.write_bytes(content)

        found = dict(zip(values, open_store().get_many(values), strict=True))
        assert all(found[key] in (None, values[key]) for key in values)
        open_store().put_many({key: values[key] for key in values if found[key] is None})
        assert open_store().get_many(values) == list(values.values())


def test_segment_pruned_during_a_run_reads_as_missing():
    store = open_store()
    store.put_many({"old": b"1"})
    assert store.get_many(["old"]) == [b"1"]
    shutil.rmtree(store.directory)
    store.put_many({"new": b"2"})
    assert store.get_many(["old", "new"]) == [None, b"2"]


def test_unwritable_store_names_the_variable_that_moves_it(cache):
    cache.mkdir()
    get_kind_directory("features").touch()
    open_store().try_put_many({"key": b"value"})
    assert open_store().get_many(["key"]) == [None]
    with pytest.raises(ScenelabError, match="SCENELAB_CACHE"):
        open_store().put_many({"key": b"value"})
