"""Finding and opening devices by name."""

import importlib
import os
import threading
import warnings
from collections.abc import Iterable
from functools import cache
from typing import Protocol, cast

from convolt import forks
from convolt.backends.device import Device, DeviceInfo
from convolt.errors import DeviceError

#: In the order in which "auto" tries them.
BACKENDS = ("cuda", "vulkan", "opencl", "cpu")

_PREFERENCE = ("discrete", "integrated", "cpu", "software")
_opening = forks.unlocked_in_child(threading.RLock())
#: The process in which each GPU back end has started its driver.
_starters: dict[str, int] = {}


class Backend(Protocol):
    """What the package `convolt.backends.NAME` exports."""

    def list_devices(self) -> list[DeviceInfo]:
        """The devices that Convolt can use; none if the API's driver is missing."""

    def open_device(self, info: DeviceInfo, threads: int | None) -> Device: ...


def devices() -> list[DeviceInfo]:
    """Every device that Convolt can run on."""
    return [info for backend in BACKENDS for info in _list_or_warn(backend)]


def find_device(name: str) -> DeviceInfo:
    """The device called "auto", by its back end ("vulkan") or by its id ("vulkan:1")."""
    if name == "auto":
        with _opening, forks.postponed():
            return _first_sound(os.getpid())
    backend = str(name).partition(":")[0]
    for info in _best_first(_list(backend) if backend in BACKENDS else []):
        if str(name) in (backend, info.id):
            return info
    known = ", ".join(info.id for info in devices())
    raise DeviceError(f'device "{name}" was not found (this machine has {known})')


def open_device(name: str = "auto", threads: int | None = None) -> Device:
    """Each device is opened once. `threads` concerns only the CPU."""
    with _opening, forks.postponed():
        info = find_device(name)
        return _open(info, threads) if info.kind == "cpu" else _open_gpu(info)


@cache
def _first_sound(process: int) -> DeviceInfo:
    """A forked child chooses again."""
    for backend in BACKENDS[:-1]:
        # A GPU driver that runs in software is many times slower than the CPU back end.
        for info in _best_first(each for each in _list_or_warn(backend) if each.kind != "software"):
            from convolt.backends.self_check import check_device

            try:
                check_device(_open_gpu(info))
                return info
            except DeviceError as error:
                warnings.warn(f'"auto" passes over {info.id} ({info.name}): {error}', RuntimeWarning, stacklevel=1)
    return _list("cpu")[0]


def _best_first(infos: Iterable[DeviceInfo]) -> list[DeviceInfo]:
    return sorted(infos, key=lambda info: _PREFERENCE.index(info.kind))


def _list(backend: str) -> list[DeviceInfo]:
    if backend == "cpu":
        return _backend(backend).list_devices()
    try:
        infos = _backend(backend).list_devices()
    except Exception as error:  # each binding has errors of its own, and a damaged library may lack a function
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise DeviceError(f"the {backend} driver cannot list its devices ({cause}); reinstall it") from error
    _starters.setdefault(backend, os.getpid())
    return infos


def _list_or_warn(backend: str) -> list[DeviceInfo]:
    """One broken driver does not hide the other devices."""
    try:
        return _list(backend)
    except DeviceError as error:
        if backend == "cpu":
            raise
        warnings.warn(str(error), RuntimeWarning, stacklevel=1)
        return []


def _open_gpu(info: DeviceInfo) -> Device:
    if _starters[info.id.partition(":")[0]] != os.getpid():
        raise DeviceError(forks.LOST)
    return forks.lost_in_child(_open(info, None))


@cache
def _open(info: DeviceInfo, threads: int | None) -> Device:
    return _backend(info.id.partition(":")[0]).open_device(info, threads)


def _backend(name: str) -> Backend:
    return cast(Backend, importlib.import_module(f"convolt.backends.{name}"))
