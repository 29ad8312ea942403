"""Physical devices: which there are, and what each can do."""

from __future__ import annotations

from functools import cache, cached_property
from typing import Literal

import vulkan as vk

from convolt.backends.device import MULTIPROCESSORS_BY_KIND, DeviceInfo
from convolt.backends.vulkan.api import Handle, chain, strings
from convolt.backends.vulkan.quirks import has_slow_matrices

VULKAN_1_2, VULKAN_1_3 = vk.VK_MAKE_VERSION(1, 2, 0), vk.VK_MAKE_VERSION(1, 3, 0)
COOPERATIVE_MATRIX = "VK_KHR_cooperative_matrix"

_KINDS: dict[int, Literal["discrete", "software"]] = {
    vk.VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU: "discrete",
    vk.VK_PHYSICAL_DEVICE_TYPE_CPU: "software",
}


class Adapter:
    """A physical device of Vulkan 1.2 or later. What a version or extension that it lacks would say reads as zero."""

    def __init__(self, instance: Handle, handle: Handle, number: int) -> None:
        self.instance, self.handle, self._number = instance, handle, number
        self.extensions = {each.extensionName for each in vk.vkEnumerateDeviceExtensionProperties(handle, None)}
        self.memory = vk.vkGetPhysicalDeviceMemoryProperties(handle)
        self.is_1_3 = vk.vkGetPhysicalDeviceProperties(handle).apiVersion >= VULKAN_1_3

        self._properties = vk.VkPhysicalDeviceProperties2()
        self.properties = self._properties.properties
        self.properties_1_1 = vk.VkPhysicalDeviceVulkan11Properties()
        self.properties_1_2 = vk.VkPhysicalDeviceVulkan12Properties()
        self.properties_1_3 = vk.VkPhysicalDeviceVulkan13Properties()
        self._nvidia = vk.VkPhysicalDeviceShaderSMBuiltinsPropertiesNV()
        self._amd = vk.VkPhysicalDeviceShaderCoreProperties2AMD()
        optional = [
            (self.properties_1_3, self.is_1_3),
            (self._nvidia, "VK_NV_shader_sm_builtins" in self.extensions),
            (self._amd, "VK_AMD_shader_core_properties2" in self.extensions),
        ]
        asked = [self._properties, self.properties_1_1, self.properties_1_2, *(each for each, has in optional if has)]
        vk.vkGetPhysicalDeviceProperties2(handle, vk.ffi.addressof(chain(*asked)))

        self.features_1_1 = vk.VkPhysicalDeviceVulkan11Features()
        self.features_1_2 = vk.VkPhysicalDeviceVulkan12Features()
        self._matrix_features = vk.VkPhysicalDeviceCooperativeMatrixFeaturesKHR()
        asked = [vk.VkPhysicalDeviceFeatures2(), self.features_1_1, self.features_1_2]
        if COOPERATIVE_MATRIX in self.extensions:
            asked.append(self._matrix_features)
        vk.vkGetPhysicalDeviceFeatures2(handle, vk.ffi.addressof(chain(*asked)))
        self.has_int64 = bool(asked[0].features.shaderInt64)

    @property
    def is_usable(self) -> bool:
        has_narrow_storage = self.features_1_1.storageBuffer16BitAccess and self.features_1_2.storageBuffer8BitAccess
        return bool(has_narrow_storage) and self.queue_family is not None

    @cached_property
    def queue_family(self) -> int | None:
        """One without graphics if there is one, since that starts work sooner."""
        flags = [family.queueFlags for family in vk.vkGetPhysicalDeviceQueueFamilyProperties(self.handle)]
        computing = [number for number, each in enumerate(flags) if each & vk.VK_QUEUE_COMPUTE_BIT]
        return min(computing, key=lambda number: flags[number] & vk.VK_QUEUE_GRAPHICS_BIT, default=None)

    @cached_property
    def timestamp_bits(self) -> int:
        return int(vk.vkGetPhysicalDeviceQueueFamilyProperties(self.handle)[self.queue_family].timestampValidBits)

    @property
    def has_float16(self) -> bool:
        return bool(self.features_1_2.shaderFloat16 and self.properties_1_2.shaderRoundingModeRTEFloat16)

    @property
    def multiprocessors(self) -> int:
        typical = MULTIPROCESSORS_BY_KIND[self.info.kind]
        return int(self._nvidia.shaderSMCount or self._amd.activeComputeUnitCount or typical)

    @cached_property
    def matrix_shape(self) -> tuple[int, int, int] | None:
        """(m, n, k) of the largest cooperative product of fp16 with fp32 sums, if one is worth using."""
        pins_subgroups = self.properties_1_3.requiredSubgroupSizeStages & vk.VK_SHADER_STAGE_COMPUTE_BIT
        if not (self._matrix_features.cooperativeMatrix and self.features_1_2.shaderFloat16 and pins_subgroups):
            return None
        if has_slow_matrices(self):
            return None
        name = "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"
        ask = vk.ffi.cast(f"PFN_{name}", vk.lib.vkGetInstanceProcAddr(self.instance, name.encode()))
        ask(self.handle, count := vk.ffi.new("uint32_t*"), vk.ffi.NULL)
        blank = {"sType": vk.VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR}
        ask(self.handle, count, offers := vk.ffi.new("VkCooperativeMatrixPropertiesKHR[]", [blank] * count[0]))
        shapes = [
            (each.MSize, each.NSize, each.KSize)
            for each in offers
            if each.AType == each.BType == vk.VK_COMPONENT_TYPE_FLOAT16_KHR
            and each.CType == each.ResultType == vk.VK_COMPONENT_TYPE_FLOAT32_KHR
            and each.scope == vk.VK_SCOPE_SUBGROUP_KHR
            and {each.MSize, each.NSize, each.KSize} <= {8, 16, 32}
        ]
        return max(shapes, key=lambda shape: shape[0] * shape[1] * shape[2], default=None)

    @cached_property
    def info(self) -> DeviceInfo:
        heaps = self.memory.memoryHeaps[0 : self.memory.memoryHeapCount]
        features = [f"subgroups of {self.properties_1_1.subgroupSize}"]
        if self.matrix_shape:
            features.append("matrix " + "x".join(map(str, self.matrix_shape)))
        return DeviceInfo(
            id=f"vulkan:{self._number}",
            name=_text(self.properties.deviceName),
            kind=_KINDS.get(self.properties.deviceType, "integrated"),
            driver=f"{_text(self.properties_1_2.driverName)} {_text(self.properties_1_2.driverInfo)}",
            memory=max(heap.size for heap in heaps if heap.flags & vk.VK_MEMORY_HEAP_DEVICE_LOCAL_BIT),
            features=tuple(features),
        )


@cache
def adapters() -> list[Adapter]:
    """The usable physical devices, numbered in the loader's order."""
    try:
        instance = _create_instance()
        handles = vk.vkEnumeratePhysicalDevices(instance)
    except vk.VkError:  # a loader with no driver behind it
        return []
    found: list[Adapter] = []
    for handle in handles:
        if vk.vkGetPhysicalDeviceProperties(handle).apiVersion >= VULKAN_1_2:
            adapter = Adapter(instance, handle, len(found))
            if adapter.is_usable:
                found.append(adapter)
    return found


def _create_instance() -> Handle:
    # Without this extension the loader hides drivers that sit on another API, as MoltenVK does.
    portability = "VK_KHR_portability_enumeration"
    is_offered = any(each.extensionName == portability for each in vk.vkEnumerateInstanceExtensionProperties(None))
    names = strings([portability] * is_offered)
    application = vk.VkApplicationInfo(apiVersion=VULKAN_1_3)
    flags = vk.VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR * is_offered
    request = vk.VkInstanceCreateInfo(flags=flags, pApplicationInfo=application, ppEnabledExtensionNames=names)
    return vk.vkCreateInstance(request, None)


def _text(characters: Handle) -> str:
    return bytes(vk.ffi.string(characters)).decode(errors="replace")
