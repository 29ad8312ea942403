"""Convolt runs trained convolutional networks on any GPU or CPU."""

import importlib
from typing import TYPE_CHECKING

from convolt.errors import DeviceError, Error, InputError, ModelError, PrecisionError, PrecisionWarning

if TYPE_CHECKING:
    from convolt import ops, post
    from convolt.backends.device import DeviceInfo
    from convolt.backends.discovery import devices, find_device
    from convolt.runtime.array import DeviceArray
    from convolt.runtime.model import KernelTime, Model, TensorInfo, from_torch, load
    from convolt.runtime.placement import to_device
    from convolt.upscaling.upscaler import Upscaler, upscale

__all__ = [
    "DeviceArray",
    "DeviceError",
    "DeviceInfo",
    "Error",
    "InputError",
    "KernelTime",
    "Model",
    "ModelError",
    "PrecisionError",
    "PrecisionWarning",
    "TensorInfo",
    "Upscaler",
    "devices",
    "find_device",
    "from_torch",
    "load",
    "ops",
    "post",
    "to_device",
    "upscale",
]

#: Imported on first use, so that `import convolt` costs next to nothing.
_HOMES = {
    "DeviceArray": "runtime.array",
    "to_device": "runtime.placement",
    "DeviceInfo": "backends.device",
    **dict.fromkeys(("devices", "find_device"), "backends.discovery"),
    **dict.fromkeys(("KernelTime", "Model", "TensorInfo", "from_torch", "load"), "runtime.model"),
    **dict.fromkeys(("Upscaler", "upscale"), "upscaling.upscaler"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("ops", "post"):
            return importlib.import_module(f"convolt.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'convolt' has no attribute {name!r}")
        return getattr(importlib.import_module(f"convolt.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
