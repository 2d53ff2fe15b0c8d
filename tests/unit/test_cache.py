import os
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scenelab.errors import ScenelabError
from scenelab.storage.cache import Cache, decode_arrays, encode_arrays, get_kind_directory
from scenelab.storage.pruning import format_usage, list_entries, prune_cache
from scenelab.storage.record_store import RecordStore

pytestmark = pytest.mark.usefixtures("cache")
namespaces = st.dictionaries(st.sampled_from("abc"), st.sampled_from([1, 2, "1", "", None]))


@given(namespaces, namespaces)
def test_caches_share_a_directory_only_if_their_namespaces_are_equal(first, second):
    reordered = dict(reversed(second.items()))
    is_shared = Cache("features", first).directory == Cache("features", reordered).directory
    assert is_shared == (first == second)


def test_values_round_trip():
    cache = Cache("features", {})
    cache.put("../寺", b"value")
    cache.put("empty", b"")
    assert list(map(cache.get, ["../寺", "missing", "empty"])) == [b"value", None, b""]
    assert sorted(cache.iter_values()) == [b"", b"value"]
    assert Cache("thumbnails", {}).get("empty") is None


def test_arrays_round_trip_with_their_shape_and_type():
    array = np.arange(6, dtype=np.float16).reshape(2, 3).T
    np.testing.assert_array_equal(decode_arrays(encode_arrays(x=array))["x"], array, strict=True)


def test_damaged_or_misplaced_entries_read_as_missing():
    cache = Cache("features", {})
    keys = ["truncated", "flipped", "swapped", "intact"]
    for key in keys:
        cache.put(key, key.encode())
    truncated, flipped, swapped, intact = map(cache.get_path, keys)
    truncated.write_bytes(b"")
    flipped.write_bytes(b"F" + flipped.read_bytes()[1:])
    shutil.copy(intact, swapped)
    assert list(map(cache.get, keys)) == [None, None, None, b"intact"]


def test_unwritable_cache_names_the_variable_that_moves_it(cache):
    cache.mkdir()
    get_kind_directory("features").touch()
    Cache("features", {}).try_put("key", b"value")
    with pytest.raises(ScenelabError, match="SCENELAB_CACHE"):
        Cache("features", {}).put("key", b"value")


def test_prune_removes_unused_entries_of_any_format_and_no_other_file(cache):
    features = Cache("features", {})
    features.put("old", b"1")
    RecordStore("features", {}).put_many({"recent": b"2"})
    Cache("thumbnails", {}).put("recent", b"3")
    format_1_entry = cache / "copies-1" / (64 * "a")
    names = ("mine.txt", "checks-1/cheque.jpg", "features-2/trip/day/1.jpg", "networks-1/my.xml")
    user_files = {cache / name for name in names}
    user_files.add(features.get_path("old").with_name("notes.part"))
    for path in (format_1_entry, features.get_path("old"), *user_files):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        os.utime(path, (0, 0))

    assert format_usage(list_entries()).startswith("4 files")
    removed_paths = {entry.path for entry in prune_cache(30, float("inf"))}
    assert removed_paths == {format_1_entry, features.get_path("old")}
    assert len(prune_cache(30, 0)) == 2
    assert {path for path in cache.rglob("*") if path.is_file()} == user_files
