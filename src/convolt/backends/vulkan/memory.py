"""Buffers and the memory behind them."""

import itertools

import numpy as np
import vulkan as vk

from convolt.backends.device import Memory
from convolt.backends.vulkan.adapter import Adapter
from convolt.backends.vulkan.api import Handle, destroy_with, reporting

_LOCAL, _CACHED = vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, vk.VK_MEMORY_PROPERTY_HOST_CACHED_BIT
_MAPPABLE = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
_USAGE = (
    vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
)

_serials = itertools.count()


class VulkanMemory(Memory):
    def __init__(self, adapter: Adapter, device: Handle, nbytes: int, is_staging: bool) -> None:
        self.nbytes, self.host = nbytes, None
        #: Names this memory without keeping it alive. Unlike a handle or an `id`, it is never used again.
        self.serial = next(_serials)
        with reporting(f"allocating {nbytes / 2**20:,.0f} MiB"):
            self.buffer = vk.vkCreateBuffer(device, vk.VkBufferCreateInfo(size=nbytes, usage=_USAGE), None)
            destroy_with(self, vk.vkDestroyBuffer, device, self.buffer)
            needs = vk.vkGetBufferMemoryRequirements(device, self.buffer)
            # Reading uncached memory from the host is ten times slower.
            wishes = [_MAPPABLE | _CACHED, _MAPPABLE] if is_staging else [_LOCAL, 0]
            kind = _memory_type(adapter, needs.memoryTypeBits, wishes)
            request = vk.VkMemoryAllocateInfo(allocationSize=needs.size, memoryTypeIndex=kind)
            memory = destroy_with(self, vk.vkFreeMemory, device, vk.vkAllocateMemory(device, request, None))
            vk.vkBindBufferMemory(device, self.buffer, memory, 0)
            if is_staging:
                self.host = np.frombuffer(vk.vkMapMemory(device, memory, 0, nbytes, 0), np.uint8)


def _memory_type(adapter: Adapter, allowed: int, wishes: list[int]) -> int:
    """The driver lists its types best first, and must have one that grants the last wish."""
    return next(
        number
        for wish in wishes
        for number in range(adapter.memory.memoryTypeCount)
        if allowed >> number & 1 and adapter.memory.memoryTypes[number].propertyFlags & wish == wish
    )
