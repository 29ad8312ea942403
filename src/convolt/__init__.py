"""Convolt runs trained convolutional networks on any GPU or CPU."""

import importlib
from typing import TYPE_CHECKING

from convolt.errors import DeviceError, Error, InputError, ModelError

if TYPE_CHECKING:
    from convolt.backends.device import DeviceInfo
    from convolt.backends.discovery import devices, find_device
    from convolt.runtime.model import KernelTime, Model, TensorInfo, load

__all__ = [
    "DeviceError",
    "DeviceInfo",
    "Error",
    "InputError",
    "KernelTime",
    "Model",
    "ModelError",
    "TensorInfo",
    "devices",
    "find_device",
    "load",
]

#: Imported on first use, so that `import convolt` costs next to nothing.
_HOMES = {
    "DeviceInfo": "backends.device",
    **dict.fromkeys(("devices", "find_device"), "backends.discovery"),
    **dict.fromkeys(("KernelTime", "Model", "TensorInfo", "load"), "runtime.model"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'convolt' has no attribute {name!r}")
        return getattr(importlib.import_module(f"convolt.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
