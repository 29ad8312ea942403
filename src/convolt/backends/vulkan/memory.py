"""Buffers, images and the memory behind them."""

import itertools

import numpy as np
import vulkan as vk

from convolt.backends.device import Memory
from convolt.backends.vulkan.adapter import Adapter
from convolt.backends.vulkan.api import Handle, destroy_with, reporting
from convolt.scalar.dtypes import DType

_LOCAL, _CACHED = vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, vk.VK_MEMORY_PROPERTY_HOST_CACHED_BIT
_MAPPABLE = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
_USAGE = (
    vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
)

_FORMATS = {DType.F16: vk.VK_FORMAT_R16G16B16A16_SFLOAT, DType.F32: vk.VK_FORMAT_R32G32B32A32_SFLOAT}

_serials = itertools.count()


class VulkanMemory(Memory):
    def __init__(self, nbytes: int) -> None:
        self.nbytes, self.host = nbytes, None
        #: Names this memory without keeping it alive. Unlike a handle or an `id`, it is never used again.
        self.serial = next(_serials)

    def _allocate(self, adapter: Adapter, device: Handle, needs: Handle, wishes: list[int]) -> Handle:
        kind = _memory_type(adapter, needs.memoryTypeBits, wishes)
        request = vk.VkMemoryAllocateInfo(allocationSize=needs.size, memoryTypeIndex=kind)
        return destroy_with(self, vk.vkFreeMemory, device, vk.vkAllocateMemory(device, request, None))


class VulkanBuffer(VulkanMemory):
    def __init__(self, adapter: Adapter, device: Handle, nbytes: int, is_staging: bool) -> None:
        super().__init__(nbytes)
        with reporting(f"allocating {nbytes / 2**20:,.0f} MiB"):
            self.buffer = vk.vkCreateBuffer(device, vk.VkBufferCreateInfo(size=nbytes, usage=_USAGE), None)
            destroy_with(self, vk.vkDestroyBuffer, device, self.buffer)
            # Reading uncached memory from the host is ten times slower.
            wishes = [_MAPPABLE | _CACHED, _MAPPABLE] if is_staging else [_LOCAL, 0]
            memory = self._allocate(adapter, device, vk.vkGetBufferMemoryRequirements(device, self.buffer), wishes)
            vk.vkBindBufferMemory(device, self.buffer, memory, 0)
            if is_staging:
                self.host = np.frombuffer(vk.vkMapMemory(device, memory, 0, nbytes, 0), np.uint8)


class VulkanImage(VulkanMemory):
    def __init__(self, adapter: Adapter, device: Handle, dtype: DType, width: int, height: int) -> None:
        super().__init__(4 * dtype.size * width * height)
        self.whole = vk.VkImageSubresourceRange(vk.VK_IMAGE_ASPECT_COLOR_BIT, levelCount=1, layerCount=1)
        request = vk.VkImageCreateInfo(
            imageType=vk.VK_IMAGE_TYPE_2D,
            format=_FORMATS[dtype],
            extent=vk.VkExtent3D(width, height, 1),
            mipLevels=1,
            arrayLayers=1,
            samples=vk.VK_SAMPLE_COUNT_1_BIT,
            usage=vk.VK_IMAGE_USAGE_STORAGE_BIT | vk.VK_IMAGE_USAGE_SAMPLED_BIT,
        )
        with reporting(f"allocating an image of {self.nbytes / 2**20:,.0f} MiB"):
            self.image = destroy_with(self, vk.vkDestroyImage, device, vk.vkCreateImage(device, request, None))
            memory = self._allocate(adapter, device, vk.vkGetImageMemoryRequirements(device, self.image), [_LOCAL, 0])
            vk.vkBindImageMemory(device, self.image, memory, 0)
            request = vk.VkImageViewCreateInfo(
                image=self.image, viewType=vk.VK_IMAGE_VIEW_TYPE_2D, format=_FORMATS[dtype], subresourceRange=self.whole
            )
            self.view = destroy_with(self, vk.vkDestroyImageView, device, vk.vkCreateImageView(device, request, None))


def _memory_type(adapter: Adapter, allowed: int, wishes: list[int]) -> int:
    """The driver lists its types best first, and must have one that grants the last wish."""
    return next(
        number
        for wish in wishes
        for number in range(adapter.memory.memoryTypeCount)
        if allowed >> number & 1 and adapter.memory.memoryTypes[number].propertyFlags & wish == wish
    )
