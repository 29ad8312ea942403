"""Whatever befalls the disk cache costs only time. `tests/runtime/test_cache.py` has damaged entries."""

import errno
import os

import numpy as np

import convolt
from convolt import cache

X = np.random.default_rng(0).random((1, 3, 20, 20), "f4")


def test_processes_may_fill_it_at_once(start, empty_cache, path):
    script = """
    from convolt import cache
    print(convolt.load(path, device)(x).tobytes().hex())
    for number in range(200):
        cache.store("shared", bytes([number]) * 50_000)
        assert len(set(bytes(cache.fetch("shared")))) == 1
    """
    results = [process.communicate(timeout=300) for process in [start(script), start(script)]]
    entries = set(empty_cache.iterdir())
    assert results == [(convolt.load(path, "cpu")(X).tobytes().hex() + "\n", "")] * 2
    assert set(empty_cache.iterdir()) == entries and all(len(each.name) == 40 for each in entries)


def test_a_full_disk_leaves_nothing_behind(run, empty_cache, path):
    script = """
    import resource
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    sys.dont_write_bytecode = True
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    print(convolt.load(path, device)(x).tobytes().hex())
    """
    result = run(script)
    assert not list(empty_cache.iterdir())
    assert result == [convolt.load(path, "cpu")(X).tobytes().hex()]


def test_a_read_only_folder_is_still_read(empty_cache, monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    cache.store("old", b"code")
    for name in ("open", "utime", "mkdir"):  # permissions would not stop root
        monkeypatch.setattr(os, name, refuse)
    cache.store("new", b"code")
    assert (cache.fetch("old"), cache.fetch("new")) == (b"code", None)


def test_one_long_process_keeps_it_within_its_limit(empty_cache, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 100_000)
    for number in range(300):
        cache.store(str(number), bytes(200_000 if number == 150 else 1000))
        assert sum(entry.stat().st_size for entry in empty_cache.iterdir()) <= 100_000
    assert cache.fetch("299") is not None


def test_entries_are_private_and_are_read_without_unpickling(run, empty_cache):
    script = """
    sys.addaudithook(lambda event, _: event == "pickle.find_class" and print(event))
    print(convolt.load(path, device)(x).shape)
    """
    empty_cache.mkdir(0o755, parents=True)
    assert run(script) == run(script) == ["(1, 3, 14, 14)"]
    assert {entry.stat().st_mode & 0o777 for entry in empty_cache.iterdir()} == {0o600}


def test_an_entry_that_others_can_write_is_not_trusted(empty_cache):
    cache.store("key", b"code")
    next(empty_cache.iterdir()).chmod(0o666)
    assert cache.fetch("key") is None
