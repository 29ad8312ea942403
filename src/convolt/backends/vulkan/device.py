"""An open Vulkan device."""

from collections.abc import Sequence
from functools import cached_property

import vulkan as vk

from convolt.backends.device import SUMS_BY_KIND, Command, Device, Executable, Gpu, Limits, Memory, Recording
from convolt.backends.vulkan.adapter import COOPERATIVE_MATRIX, Adapter
from convolt.backends.vulkan.api import Handle, chain, reporting, strings
from convolt.backends.vulkan.commands import make_general
from convolt.backends.vulkan.emitter import Dialect, emit
from convolt.backends.vulkan.matrices import discover_matrix_unit
from convolt.backends.vulkan.memory import VulkanBuffer, VulkanImage
from convolt.backends.vulkan.pipeline import PUSH_CONSTANT_BYTES, Binary, Pipeline, descriptor_types
from convolt.backends.vulkan.queue import Queue
from convolt.backends.vulkan.recording import VulkanRecording
from convolt.lang import ir
from convolt.scalar.dtypes import DType

_PORTABILITY_SUBSET = "VK_KHR_portability_subset"  # must be enabled wherever it is offered


class VulkanDevice(Device):
    def __init__(self, adapter: Adapter) -> None:
        self.adapter, self.info = adapter, adapter.info
        properties, limits = adapter.properties, adapter.properties.limits
        allocation_bytes = min(adapter.properties_1_1.maxMemoryAllocationSize, self.info.memory)
        allocation_bytes = min(allocation_bytes, adapter.properties_1_3.maxBufferSize or allocation_bytes)
        self.limits = Limits(
            buffers=min(limits.maxPerStageDescriptorStorageBuffers, limits.maxDescriptorSetStorageBuffers),
            parameters=PUSH_CONSTANT_BYTES // 4 - 1,
            span_bytes=min(limits.maxStorageBufferRange, allocation_bytes),
            span_elements=2**31 - 1,
            allocation_bytes=allocation_bytes,
            image_side=1 << limits.maxImageDimension2D.bit_length() - 1,
            overlaps=True,
        )
        self.max_row_length: int = limits.maxComputeWorkGroupCount[0]
        preserves_nan = bool(adapter.properties_1_2.shaderSignedZeroInfNanPreserveFloat32)
        self.dialect = Dialect(adapter.has_float16, preserves_nan, adapter.has_int64)
        cache_id = bytes(properties.pipelineCacheUUID).hex()
        self.fingerprint = f"vulkan {self.info.name} {self.info.driver} {self.info.features} {cache_id}"
        assert adapter.queue_family is not None
        with reporting(f"opening {self.info.id}"):
            self.handle = _create_device(adapter)
            self.queue = Queue(self.handle, adapter.queue_family)

    @cached_property
    def machine(self) -> Gpu:
        adapter, limits = self.adapter, self.adapter.properties.limits
        subgroup_size = adapter.properties_1_1.subgroupSize
        unit = discover_matrix_unit(self, adapter.matrix_shape, subgroup_size) if adapter.matrix_shape else None
        threads = min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0])
        if unit:
            threads = min(threads, subgroup_size * adapter.properties_1_3.maxComputeWorkgroupSubgroups)
        shared_bytes, sums = limits.maxComputeSharedMemorySize, SUMS_BY_KIND[self.info.kind]
        units = (unit,) if unit else ()
        return Gpu(adapter.multiprocessors, subgroup_size, threads, shared_bytes, sums, units, adapter.has_float16)

    def compile(self, function: ir.Function) -> bytes:
        subgroup_size = function.matrix_unit.threads if function.matrix_unit else 0
        binary = Binary(descriptor_types(function), subgroup_size, emit(function, self.dialect))
        return Pipeline(self.handle, binary).cached().to_bytes()

    def listing(self, function: ir.Function) -> tuple[str, bytes]:
        return ".spv", emit(function, self.dialect)

    def load(self, binary: bytes) -> Executable:
        return Pipeline(self.handle, Binary.from_bytes(binary))

    def allocate(self, nbytes: int) -> Memory:
        return VulkanBuffer(self.adapter, self.handle, nbytes, is_staging=False)

    def allocate_staging(self, nbytes: int) -> Memory:
        return VulkanBuffer(self.adapter, self.handle, nbytes, is_staging=True)

    def allocate_image(self, dtype: DType, width: int, height: int) -> Memory:
        image = VulkanImage(self.adapter, self.handle, dtype, width, height)
        self.queue.submit([make_general(image)], uses=image)
        return image

    def record(self, commands: Sequence[Command]) -> Recording:
        return VulkanRecording(self, commands)

    def wait(self) -> None:
        self.queue.wait()


def _create_device(adapter: Adapter) -> Handle:
    has_matrices = adapter.matrix_shape is not None
    features = [
        vk.VkPhysicalDeviceFeatures2(features=vk.VkPhysicalDeviceFeatures(shaderInt64=adapter.has_int64)),
        vk.VkPhysicalDeviceVulkan11Features(storageBuffer16BitAccess=True),
        vk.VkPhysicalDeviceVulkan12Features(
            storageBuffer8BitAccess=True,
            timelineSemaphore=True,
            shaderFloat16=adapter.features_1_2.shaderFloat16,
            vulkanMemoryModel=has_matrices,
        ),
    ]
    if has_matrices:
        features.append(vk.VkPhysicalDeviceVulkan13Features(subgroupSizeControl=True, computeFullSubgroups=True))
        features.append(vk.VkPhysicalDeviceCooperativeMatrixFeaturesKHR(cooperativeMatrix=True))
    names = strings([COOPERATIVE_MATRIX] * has_matrices + list(adapter.extensions & {_PORTABILITY_SUBSET}))
    queue = vk.VkDeviceQueueCreateInfo(queueFamilyIndex=adapter.queue_family, pQueuePriorities=[1.0])
    request = vk.VkDeviceCreateInfo(pNext=chain(*features), pQueueCreateInfos=[queue], ppEnabledExtensionNames=names)
    return vk.vkCreateDevice(adapter.handle, request, None)
