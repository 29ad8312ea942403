"""Drivers whose answers cannot be taken at their word."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import vulkan as vk

if TYPE_CHECKING:
    from convolt.backends.vulkan.adapter import Adapter


def _is_before_rdna3(adapter: Adapter) -> bool:
    return not adapter.properties_1_3.integerDotProduct4x8BitPackedMixedSignednessAccelerated


def _is_before_xe2(adapter: Adapter) -> bool:
    return bool(adapter.properties_1_3.minSubgroupSize < 16)


#: By driver, when the cooperative matrices that it offers are emulated or slower than plain arithmetic. Those that
#: give wrong answers need no entry, since every matrix unit is checked before it is used.
_SLOW_MATRICES: dict[int, Callable[[Adapter], bool]] = {
    vk.VK_DRIVER_ID_AMD_PROPRIETARY: _is_before_rdna3,
    vk.VK_DRIVER_ID_AMD_OPEN_SOURCE: _is_before_rdna3,
    vk.VK_DRIVER_ID_INTEL_PROPRIETARY_WINDOWS: _is_before_xe2,
    vk.VK_DRIVER_ID_INTEL_OPEN_SOURCE_MESA: _is_before_xe2,
    vk.VK_DRIVER_ID_QUALCOMM_PROPRIETARY: lambda adapter: True,
}


def has_slow_matrices(adapter: Adapter) -> bool:
    applies = _SLOW_MATRICES.get(adapter.properties_1_2.driverID)
    return applies is not None and applies(adapter)
