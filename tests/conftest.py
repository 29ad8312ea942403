"""Devices, the corpus, and the checks that run beside every test.

With CONVOLT_TEST_STRICT=1, as in CI, nothing may be skipped and Vulkan's validation must be at hand.
"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import convolt
from convolt.backends.discovery import open_device

STRICT = os.environ.get("CONVOLT_TEST_STRICT") == "1"
CORPUS = Path(os.environ.get("CONVOLT_CORPUS") or Path(__file__).parents[2] / "shared" / "corpus")

SCRATCH = tempfile.TemporaryDirectory(prefix="convolt-tests-")
VALIDATION_LOG = Path(SCRATCH.name, "validation.log")
os.environ["CONVOLT_CACHE"] = str(Path(SCRATCH.name, "cache"))
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["VK_KHRONOS_VALIDATION_LOG_FILENAME"] = str(VALIDATION_LOG)
os.environ["VK_KHRONOS_VALIDATION_REPORT_FLAGS"] = "error,warn"
os.environ["VK_KHRONOS_VALIDATION_VALIDATE_SYNC"] = "true"
os.environ["VK_KHRONOS_VALIDATION_ENABLE_MESSAGE_LIMIT"] = "false"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--all-shapes", action="store_true", help="run every depthwise shape of the corpus, not a sample")
    parser.addoption("--all-models", action="store_true", help="run every model and node case on every device")
    parser.addoption("--soak", action="store_true", help="run the stress tests at their full length and size")


def has_matrices(info):
    return any(feature.startswith("matrix") for feature in info.features)


KINDS = {
    "cpu": lambda info: info.id == "cpu",
    "vulkan": lambda info: info.id.startswith("vulkan") and not has_matrices(info),
    "vulkan-matrices": lambda info: info.id.startswith("vulkan") and has_matrices(info),
    "opencl": lambda info: info.id.startswith("opencl"),
    "cuda": lambda info: info.id.startswith("cuda"),
}


#: CUDA has no software driver, so in CI it is left out rather than skipped. Its PTX is assembled instead.
if STRICT and not any(map(KINDS["cuda"], convolt.devices())):
    del KINDS["cuda"]


def device_of_kind(kind):
    found = [info for info in convolt.devices() if KINDS[kind](info)]
    if not found:
        pytest.skip(f"there is no driver for the back end {kind}")
    return open_device(found[0].id)


def devices_fixture(name, *prefixes):
    @pytest.fixture(name=name, scope="session", params=[kind for kind in KINDS if kind.startswith(prefixes)])
    def fixture(request):
        return device_of_kind(request.param)

    return fixture


device = devices_fixture("device", "")
gpu = devices_fixture("gpu", "vulkan", "opencl", "cuda")
matrix_gpu = devices_fixture("matrix_gpu", "vulkan-matrices", "cuda")
image_gpu = devices_fixture("image_gpu", "vulkan", "opencl")
vulkan = devices_fixture("vulkan", "vulkan")


@pytest.fixture(scope="session")
def cuda():
    return device_of_kind("cuda")


def pytest_configure(config):
    config.addinivalue_line("markers", "sample(is_sampled): without --all-models, run only the parameters it accepts")


def is_sampled(item):
    """A device is passed as its kind."""
    return all(mark.args[0](**item.callspec.params) for mark in item.iter_markers("sample"))


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all-models"):
        items[:] = filter(is_sampled, items)
    if "cuda" not in KINDS:
        items[:] = [item for item in items if "cuda" not in item.fixturenames]


@pytest.fixture(scope="session")
def cpu():
    return open_device("cpu")


@pytest.fixture(scope="session")
def corpus():
    if not CORPUS.is_dir():
        pytest.skip(f"the corpus is not at {CORPUS}; set CONVOLT_CORPUS")
    return CORPUS


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CONVOLT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "entries"


@pytest.fixture(scope="session", autouse=True)
def every_spirv_module_is_valid():
    from convolt.backends.vulkan.spirv import Module

    assemble, validator = Module.assemble, shutil.which("spirv-val")
    assert validator or not STRICT, "spirv-val is missing"

    def checked(module):
        words = assemble(module)
        verdict = subprocess.run([validator, "--target-env", "vulkan1.2", "-"], input=words, capture_output=True)
        assert verdict.returncode == 0, verdict.stderr.decode()
        return words

    with pytest.MonkeyPatch.context() as patch:
        if validator:
            patch.setattr(Module, "assemble", checked)
        yield


@pytest.fixture(scope="session")
def validation_log():
    VALIDATION_LOG.touch()
    with VALIDATION_LOG.open(errors="replace") as log:
        yield log


@pytest.fixture(autouse=True)
def vulkan_validation_is_silent(validation_log):
    """The layer is on wherever VK_INSTANCE_LAYERS names it."""
    yield
    assert not validation_log.read()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if STRICT and report.skipped:
        report.outcome, report.longrepr = "failed", f"skipping is forbidden: {report.longrepr[-1]}"
    return report
