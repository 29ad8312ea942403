"""The CPU's threads, and what it assumes of the processor."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import convolt
from convolt import cores
from convolt.backends.cpu import host
from convolt.backends.cpu.device import CpuDevice
from convolt.backends.discovery import open_device
from convolt.graph.build import cast, constant, placeholder
from convolt.graph.convolution import conv
from convolt.graph.core import Graph
from convolt.lang import Kernel, lanes
from convolt.scalar.dtypes import DType
from tests.backends.test_devices import reversing
from tests.support import check_graph, launch, small_constant


@pytest.fixture
def ceiling(monkeypatch):
    """Gives a device that keeps to a value of CONVOLT_CPU."""

    def open_with(name):
        monkeypatch.setenv("CONVOLT_CPU", name)
        host.features.cache_clear()
        return CpuDevice(host.describe_host(), 1)

    yield open_with
    host.features.cache_clear()


def reverses_rightly(cpu, count, launches):
    memories = [cpu.upload(np.arange(count, dtype=np.int32)), cpu.allocate(4 * count)]
    recording = reversing(cpu, count)
    for _ in range(launches):
        recording.launch(memories)
    return np.array_equal(cpu.download(memories[0]).view(np.int32), np.arange(count) + 10 * launches)


@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize("workgroups", [1, 2, 6, 7, 8, 999])
def test_each_workgroup_runs_once_on_any_number_of_threads(threads, workgroups):
    assert reverses_rightly(open_device("cpu", threads), workgroups, 50)


@pytest.mark.parametrize("threads", [1, 3])
def test_callers_can_share_a_device(threads):
    cpu = open_device("cpu", threads)
    with ThreadPoolExecutor(5) as pool:
        assert all(pool.map(lambda count: reverses_rightly(cpu, count, 100), range(100, 105)))


def test_idle_threads_go_to_sleep_and_wake_again():
    cpu = open_device("cpu", 3)
    for _ in range(2):
        assert reverses_rightly(cpu, 999, 3)
        seats, deadline = cpu._team._crews[0]._seats, time.monotonic() + 60
        while not seats["asleep"][1:].all():
            assert time.monotonic() < deadline
            time.sleep(0.01)


def test_a_forked_process_has_threads_of_its_own():
    script = """
import os, threading
from convolt.backends.discovery import open_device
from tests.backends.test_cpu import reverses_rightly
assert reverses_rightly(open_device("cpu", 3), 99, 3)
if not (child := os.fork()):
    os._exit(not reverses_rightly(open_device("cpu", 3), 99, 3) or threading.active_count() != 3)
assert os.waitpid(child, 0)[1] == 0
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "5000 100000"}, 1),
        ("0::/", {"cpu.max": "1600000 100000"}, 8),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "400000 100000"}, 2),
        ("0::/a", {"b/cpu.max": "200000 100000"}, 8),
        ("3:cpu,cpuacct:/docker/1", {"cpu,cpuacct/cpu.cfs_quota_us": "400", "cpu,cpuacct/cpu.cfs_period_us": "100"}, 4),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_a_containers_quota_limits_the_threads(membership, files, expected, tmp_path, monkeypatch):
    for name, text in {"own": f"4:memory:/other\n{membership}", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(cores, "_MEMBERSHIPS", tmp_path / "own")
    monkeypatch.setattr(cores, "_GROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(8), raising=False)
    assert cores.usable_cores() == expected


def test_processors_that_differ_in_one_feature_share_no_cached_code(monkeypatch):
    features, fingerprints = host.features(), set()
    for name in features:
        monkeypatch.setattr(host, "features", lambda name=name: features | {name: not features[name]})
        fingerprints.add(CpuDevice(host.describe_host(), 1).fingerprint)
    assert len(fingerprints) == len(features)


@pytest.mark.parametrize(("name", "most_lanes"), [("avx2", 8), ("sse4", 4)])
def test_a_ceiling_narrows_the_vectors_and_changes_no_result(ceiling, name, most_lanes):
    random, x, cpu = np.random.default_rng(0), placeholder((1, 9, 6, 7), DType.U8), ceiling(name)
    whole = conv(cast(x, DType.I32), constant(random.integers(-9, 9, (24, 9, 1, 1), "i4")))
    y = conv(cast(whole, DType.F32), small_constant(random, 16, 24, 3, 3))
    check_graph(Graph({"x": x}, {"y": y}), cpu, {"x": random.integers(0, 256, x.shape, "u1")}, tolerance=1e-5)
    assert cpu.machine.lanes <= most_lanes and cpu.machine.byte_inputs is not DType.U8


def test_an_unknown_ceiling_is_refused(ceiling):
    with pytest.raises(convolt.DeviceError, match=r'CONVOLT_CPU is "mmx".*"avx2"'):
        ceiling("mmx")


@pytest.mark.parametrize("width", [1, 4])
def test_every_fp16_converts_without_the_instruction(ceiling, width):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        exact = halves.astype(np.float32)
        ties = (exact + np.roll(exact, 1)) / 2
        singles = np.concatenate([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), exact * 1.01])
        for x, dtype in (halves, DType.F32), (singles, DType.F16):
            k, expected = Kernel(is_on_cpu=True), x.astype(dtype.numpy)
            place = k.workgroup([len(x) // width])[0] * width + lanes(width)
            k.buffer(1, dtype)[place] = k.buffer(0, DType.of(x.dtype))[place]
            _, y = launch(ceiling("sse4"), k.finish("test"), [x, np.zeros_like(expected)], (), len(x) // width)
            assert np.array_equal(y, expected, equal_nan=True) and np.array_equal(np.signbit(y), np.signbit(expected))
