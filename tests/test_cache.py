import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from erisk_client.cache import Cache, reply_cache
from erisk_client.errors import NeedsPersonError


@settings(max_examples=30)
@given(st.dictionaries(st.text(), st.binary(), min_size=1), st.data())
def test_a_file_cut_anywhere_gives_no_wrong_value_and_takes_new_ones(
    tmp_path_factory, values, data
):
    path, ends = tmp_path_factory.mktemp("cache") / "file", {}
    cache = Cache(path)
    for key, value in values.items():
        cache.keep(key, value)
        ends[key] = path.stat().st_size
    cut = data.draw(st.integers(0, path.stat().st_size))
    path.write_bytes(path.read_bytes()[:cut])
    Cache(path).keep("a key that came later", b"later")
    cache = Cache(path)
    assert cache.get("a key that came later") == b"later"
    for key, value in values.items():
        assert cache.get(key) == (value if ends[key] <= cut else None)


def test_a_changed_value_is_not_given(tmp_path):
    Cache(path := tmp_path / "file").keep("key", b"\0\0\0")
    path.write_bytes(path.read_bytes().replace(b"AAAA", b"AAAB"))
    assert Cache(path).get("key") is None


def test_two_writers_agree_on_a_value_for_ever(tmp_path):
    first, second = Cache(tmp_path / "file"), Cache(tmp_path / "file")
    assert first.get("a") is second.get("a") is None
    assert first.keep("a", b"1") == second.keep("a", b"2") == b"1"
    first.keep("b", b"3")
    assert Cache(tmp_path / "file").get("a") == b"1"


def test_racing_processes_are_given_the_same_values(tmp_path):
    cache, keys = Cache(tmp_path / "file"), [str(number // 2) for number in range(400)]
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        kept = list(pool.map(cache.keep, keys, [os.urandom(8) for _ in keys]))
    assert kept == [cache.get(key) for key in keys]


def test_replies_that_an_earlier_release_kept_are_still_there(tmp_path, monkeypatch):
    monkeypatch.setenv("ERISK_CACHE", str(tmp_path))
    Cache(tmp_path / "replies" / "0123456789abcdef.jsonl").keep("a", b"1")
    assert reply_cache().get("a") == b"1"


def test_reading_makes_no_file(tmp_path, monkeypatch):
    monkeypatch.setenv("ERISK_CACHE", str(tmp_path / "cache"))
    assert reply_cache().get("a") is None
    assert not list(tmp_path.iterdir())


def test_a_cache_that_cannot_be_written_is_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("ERISK_CACHE", str(tmp_path / "file"))
    with pytest.raises(NeedsPersonError, match="ERISK_CACHE"):
        reply_cache().keep("a", b"1")
