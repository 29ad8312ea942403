"""Finding and opening devices by name."""

import importlib
import threading
from collections.abc import Iterator
from functools import cache
from typing import Protocol, cast

from convolt.backends.device import Device, DeviceInfo
from convolt.errors import DeviceError

#: In the order in which "auto" tries them.
BACKENDS = ("cuda", "vulkan", "opencl", "cpu")

_PREFERENCE = ("discrete", "integrated", "cpu", "software")
_opening = threading.Lock()


class Backend(Protocol):
    """What the package `convolt.backends.NAME` exports."""

    def list_devices(self) -> list[DeviceInfo]:
        """The devices that Convolt can use; none if the API's driver is missing."""

    def open_device(self, info: DeviceInfo, threads: int | None) -> Device: ...


def devices() -> list[DeviceInfo]:
    """Every device that Convolt can run on."""
    return [info for name in BACKENDS for info in _backend(name).list_devices()]


def find_device(name: str) -> DeviceInfo:
    """The device called "auto", by its back end ("vulkan") or by its id ("vulkan:1")."""
    info = next(_candidates(str(name)), None)
    if info is None:
        known = ", ".join(info.id for info in devices())
        raise DeviceError(f'device "{name}" was not found (this machine has {known})')
    return info


def open_device(name: str = "auto", threads: int | None = None) -> Device:
    """Each device is opened once. `threads` concerns only the CPU."""
    with _opening:
        info = find_device(name)
        return _open(info, threads if info.kind == "cpu" else None)


def _candidates(name: str) -> Iterator[DeviceInfo]:
    for backend in BACKENDS:
        if name.partition(":")[0] in ("auto", backend):
            for info in sorted(_backend(backend).list_devices(), key=lambda info: _PREFERENCE.index(info.kind)):
                # A GPU driver that runs in software is many times slower than the CPU back end.
                if name in (backend, info.id) or (name == "auto" and info.kind != "software"):
                    yield info


@cache
def _open(info: DeviceInfo, threads: int | None) -> Device:
    return _backend(info.id.partition(":")[0]).open_device(info, threads)


def _backend(name: str) -> Backend:
    return cast(Backend, importlib.import_module(f"convolt.backends.{name}"))
