"""Which OpenCL devices there are, on any platform, and what each can do."""

import contextlib
import re
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import pyopencl as cl

from convolt.backends import ptx
from convolt.backends.device import MULTIPROCESSORS_BY_KIND, SUMS_BY_KIND, DeviceInfo, Gpu
from convolt.backends.opencl.emitter import Dialect


@dataclass(frozen=True)
class Adapter:
    handle: Any
    info: DeviceInfo
    dialect: Dialect
    gpu: Gpu


@cache
def adapters() -> list[Adapter]:
    handles: list[Any] = []
    with contextlib.suppress(cl.Error):  # a loader with no driver behind it
        for platform in cl.get_platforms():
            with contextlib.suppress(cl.Error):
                handles += filter(_is_usable, platform.get_devices())
    return [_describe(handle, number) for number, handle in enumerate(handles)]


def _is_usable(device: Any) -> bool:
    version = tuple(map(int, re.findall(r"\d+", device.version)[:2]))
    return bool(version >= (1, 2) and device.available and device.compiler_available and device.endian_little)


def _describe(device: Any, number: int) -> Adapter:
    extensions = device.extensions.split()
    is_nvidia = "cl_nv_device_attribute_query" in extensions
    capability = (device.compute_capability_major_nv, device.compute_capability_minor_nv) if is_nvidia else None
    dialect, units = Dialect("cl_khr_fp16" in extensions, capability), ptx.matrix_units(capability or (0, 0))
    kind: Literal["discrete", "integrated", "software"] = "integrated" if device.host_unified_memory else "discrete"
    if device.type & cl.device_type.CPU:
        kind = "software"
    info = DeviceInfo(
        id=f"opencl:{number}",
        name=device.name.strip(),
        kind=kind,
        driver=f"{device.platform.name} {device.driver_version}",
        memory=device.global_mem_size,
        features=("fp16 arithmetic",) * dialect.has_half + ("matrix 16x16x16",) * bool(units),
    )
    # OpenCL 1.2 has no subgroups. Teams of FMA threads need not be real ones, and 32 suits every GPU.
    threads = min(device.max_work_group_size, device.max_work_item_sizes[0])
    multiprocessors = MULTIPROCESSORS_BY_KIND[kind] if kind != "discrete" else device.max_compute_units
    gpu = Gpu(multiprocessors, 32, threads, device.local_mem_size, SUMS_BY_KIND[kind], units, dialect.has_half)
    return Adapter(device, info, dialect, gpu)
