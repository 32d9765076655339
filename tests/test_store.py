import logging
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpuc.store import Store


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache/things"


@pytest.fixture
def store(folder):
    return Store("things", 8000)


@pytest.fixture
def entry(store, folder):
    store.put("key", b"value")
    return next(folder.iterdir())


def test_what_is_put_is_got(store):
    assert store.get("a") is None
    for data in b"first", b"", memoryview(b"second"):
        store.put("a", data)
        assert store.get("a") == store.get(b"a") == data
    assert store.get("b") is None


def test_all_damage_is_a_miss(store, entry):
    whole = entry.read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(len(whole))]
    for damaged in *flipped, *(whole[:size] for size in range(len(whole))), whole + b"\0":
        entry.write_bytes(damaged)
        assert store.get("key") is None
    store.put("key", b"value")
    assert store.get("key") == b"value"


def test_an_entry_serves_only_its_own_key(store, entry, folder):
    store.put("other", b"other")
    next(path for path in folder.iterdir() if path != entry).replace(entry)
    assert store.get("key") is None


@pytest.mark.parametrize("exists", [False, True])
def test_it_is_private_whatever_the_umask(store, folder, exists):
    umask = os.umask(0)
    try:
        if exists:
            folder.mkdir(parents=True)
        store.put("key", b"value")
    finally:
        os.umask(umask)
    modes = [path.stat().st_mode & 0o777 for path in (folder.parent, folder, *folder.iterdir())]
    assert modes == [0o777 if exists else 0o700, 0o700, 0o600]


@pytest.mark.parametrize("mode", [0o620, 0o602])
def test_an_entry_that_others_may_write_is_a_miss(store, entry, mode):
    entry.chmod(mode)
    assert store.get("key") is None


def test_another_users_folder_is_neither_read_nor_written(store, entry, folder, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: entry.stat().st_uid + 1)
    assert store.get("key") is None
    store.put("new", b"value")
    assert list(folder.iterdir()) == [entry]


def test_a_pipe_is_a_miss(store, entry):
    entry.unlink()
    os.mkfifo(entry)
    assert store.get("key") is None


def test_it_is_bounded_and_keeps_what_is_used_and_what_is_not_its_own(store, entry, folder):
    (folder / "notes.txt").touch()
    for number in range(100):
        for path in folder.iterdir():
            os.utime(path, (0, path.stat().st_mtime - 1))
        assert store.get("key") == b"value"
        store.put(str(number), bytes(300))
        assert sum(path.stat().st_size for path in folder.iterdir()) <= 8000
    assert store.get("0") is None and store.get("90") and (folder / "notes.txt").exists()


def test_concurrent_users_see_only_whole_entries():
    def use(number):
        store = Store("things", 8000)
        for step in range(100):
            store.put(str(step % 9), bytes([number]) * 2000)
            data = store.get(str(step % 9))
            assert data is None or data == bytes(data[:1]) * 2000
        return store._writable

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(use, range(4)))


def test_an_unwritable_cache_says_so_once(store, folder, caplog):
    folder.parent.touch()
    with caplog.at_level(logging.INFO, "gpuc"):
        store.put("a", b"1")
        store.put("b", b"2")
    assert store.get("a") is None and caplog.text.count("GPUC_CACHE_DIR") == 1
