import gc
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import convolt
from convolt import archive, cache
from convolt.upscaling.upscaler import Upscaler
from tests.support import onnx_model, write_waifu2x

X = np.ones((1, 3, 12, 12), "f4")


def count_compiles(device, monkeypatch):
    gc.collect()  # so that no earlier test's model still holds the kernels
    assert device.machine
    compiled, compile_ = [], device.compile
    monkeypatch.setattr(device, "compile", lambda function: compiled.append(function) or compile_(function))
    return compiled


def test_a_hundred_sizes_compile_only_the_tile_classes(device, tmp_path, empty_cache, monkeypatch):
    compiled = count_compiles(device, monkeypatch)
    upscaler = Upscaler(write_waifu2x(tmp_path / "scale2.0x_model.json", (3, 16, 12, 3)), device=device.info.id)
    random = np.random.default_rng(0)
    for height, width in zip(random.permutation(100) + 1, random.permutation(100) + 1, strict=True):
        assert upscaler(np.zeros((height, width, 3), np.uint8)).shape == (2 * height, 2 * width, 3)
    assert 3 <= len(compiled) <= 4 * 3


def test_a_second_load_compiles_nothing(device, tmp_path, empty_cache, monkeypatch):
    path, compiled = write_waifu2x(tmp_path / "model.json", (3, 5, 3)), count_compiles(device, monkeypatch)
    first = convolt.load(path, device.info.id, "fp16")(X)
    gc.collect()
    assert len(compiled) == 2
    assert np.array_equal(convolt.load(path, device.info.id, "fp16")(X), first) and len(compiled) == 2


def test_a_warm_start_does_not_import_onnx(tmp_path, empty_cache):
    onnx.save(onnx_model([make_node("Relu", ["x"], ["y"])], {"x": [2]}), tmp_path / "model.onnx")
    script = "import sys, convolt; print(convolt.load(sys.argv[1], 'cpu')([-1.0, 2.0]), 'onnx' in sys.modules)"
    command = [sys.executable, "-c", script, tmp_path / "model.onnx"]
    assert [subprocess.check_output(command, text=True) for _ in range(2)] == ["[0. 2.] True\n", "[0. 2.] False\n"]


def test_a_changed_model_is_read_again(tmp_path, empty_cache):
    results = [convolt.load(write_waifu2x(tmp_path / "model.json", seed=seed), "cpu")(X) for seed in range(2)]
    assert not np.array_equal(*results)


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-40], lambda data: data[:99] + b"?" + data[100:]]
)
def test_a_damaged_entry_costs_only_time(tmp_path, empty_cache, damage):
    path = write_waifu2x(tmp_path / "model.json", (3, 7, 3))
    first = convolt.load(path, "cpu")(X)
    gc.collect()
    entries = list(empty_cache.iterdir())
    assert len(entries) == 3
    for entry in entries:
        entry.write_bytes(damage(entry.read_bytes()))
    assert np.array_equal(convolt.load(path, "cpu")(X), first)


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path, empty_cache):
    empty_cache.parent.write_text("a file is in the way")
    assert convolt.load(write_waifu2x(tmp_path / "model.json"), "cpu")(X).shape == (1, 3, 6, 6)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_a_folder_that_others_can_write_is_not_trusted(empty_cache):
    cache.store("key", b"code")
    assert empty_cache.stat().st_mode & 0o077 == 0 and cache.fetch("key") == b"code"
    empty_cache.chmod(0o777)
    assert cache.fetch("key") is None


def test_the_entries_used_longest_ago_are_dropped(empty_cache, monkeypatch):
    for key in "abc":
        cache.store(key, bytes(1000))
    for entry in empty_cache.iterdir():
        os.utime(entry, (0, 0))
    cache.fetch("a")
    monkeypatch.setattr(cache, "MAX_BYTES", 1500)
    cache._allowances.clear()
    cache.store("d", b"")
    assert [key for key in "abcd" if cache.fetch(key) is not None] == ["a", "d"]


@pytest.mark.parametrize("name", ["os:system", "convolt.cache:store"])
def test_an_archive_can_name_nothing_but_descriptions(name):
    text = f'[["{name}"], {{"": 0}}]'.encode()
    with pytest.raises(ValueError, match="not one of Convolt's descriptions"):
        archive.from_bytes(memoryview(len(text).to_bytes(8, "little") + text))
