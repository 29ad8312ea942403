"""Command buffers, recorded once for each set of memories that they are launched on."""

from __future__ import annotations

import itertools
from collections import Counter, OrderedDict
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import vulkan as vk

from convolt.backends.device import Command, Copy, Dispatch, Memory, Recording
from convolt.backends.vulkan.api import Handle, destroy_with, reporting
from convolt.backends.vulkan.memory import VulkanBuffer, VulkanImage, VulkanMemory
from convolt.backends.vulkan.pipeline import Pipeline
from convolt.errors import DeviceError

if TYPE_CHECKING:
    from convolt.backends.vulkan.device import VulkanDevice

_KEPT_BINDINGS = 8
_WORK = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | vk.VK_PIPELINE_STAGE_TRANSFER_BIT
_WRITES = vk.VK_ACCESS_SHADER_WRITE_BIT | vk.VK_ACCESS_TRANSFER_WRITE_BIT
_READS = vk.VK_ACCESS_SHADER_READ_BIT | vk.VK_ACCESS_TRANSFER_READ_BIT


class VulkanRecording(Recording):
    def __init__(self, device: VulkanDevice, commands: Sequence[Command]) -> None:
        self._device, self._commands = device, list(commands)
        self._bound: OrderedDict[tuple[int, ...], _CommandBuffer] = OrderedDict()

    def launch(self, memories: Sequence[Memory]) -> None:
        own = cast(Sequence[VulkanMemory], memories)
        key = tuple(memory.serial for memory in own)
        buffer = self._bound.pop(key, None) or _CommandBuffer(self._device, self._commands, own, is_timed=False)
        self._bound[key] = buffer
        if len(self._bound) > _KEPT_BINDINGS:
            self._bound.popitem(last=False)
        self._device.queue.submit(buffer.handle, (buffer, tuple(own)))

    def profile(self, memories: Sequence[Memory]) -> list[float]:
        if not self._device.adapter.timestamp_bits:
            raise DeviceError(f"{self._device.info.id} has no timers, so its kernels cannot be profiled")
        buffer = _CommandBuffer(self._device, self._commands, cast(Sequence[VulkanMemory], memories), is_timed=True)
        self._device.queue.submit(buffer.handle, (buffer, tuple(memories)))
        self._device.wait()
        return buffer.times()


def initialize(device: VulkanDevice, image: VulkanImage) -> None:
    """Bring a new image into the general layout, which it then keeps."""
    buffer = _CommandBuffer(device, [], [], is_timed=False, new_image=image)
    device.queue.submit(buffer.handle, (buffer, image))


class _CommandBuffer:
    """It has pools of its own, so that any thread may record it and the collector may free it."""

    def __init__(
        self,
        device: VulkanDevice,
        commands: Sequence[Command],
        memories: Sequence[VulkanMemory],
        is_timed: bool,
        new_image: VulkanImage | None = None,
    ) -> None:
        self._device, self._commands = device, commands
        with reporting("recording commands"):
            self._create_pools(is_timed)
            flags = vk.VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT
            vk.vkBeginCommandBuffer(self.handle, vk.VkCommandBufferBeginInfo(flags=flags))
            if new_image:
                self._make_general(new_image)
            if is_timed:
                vk.vkCmdResetQueryPool(self.handle, self._queries, 0, len(commands) + 1)
                vk.vkCmdWriteTimestamp(self.handle, vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, self._queries, 0)
            for number, command in enumerate(commands, start=1):
                self._barrier(_WORK, _READS | _WRITES)  # the first one orders this against earlier submissions
                if isinstance(command, Copy):
                    self._copy(command, memories)
                else:
                    self._dispatch(command, memories)
                if is_timed:
                    vk.vkCmdWriteTimestamp(self.handle, vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, self._queries, number)
            if any(memory.host is not None for memory in memories):
                self._barrier(vk.VK_PIPELINE_STAGE_HOST_BIT, vk.VK_ACCESS_HOST_READ_BIT)
            vk.vkEndCommandBuffer(self.handle)

    def times(self) -> list[float]:
        ticks = vk.ffi.new("uint64_t[]", len(self._commands) + 1)
        flags = vk.VK_QUERY_RESULT_64_BIT | vk.VK_QUERY_RESULT_WAIT_BIT
        with reporting("reading timestamps"):
            vk.vkGetQueryPoolResults(self._device.handle, self._queries, 0, len(ticks), 8 * len(ticks), ticks, 8, flags)
        period = self._device.adapter.properties.limits.timestampPeriod * 1e-9
        return [
            (end - start) % (1 << self._device.adapter.timestamp_bits) * period
            for start, end in itertools.pairwise(ticks)
        ]

    def _create_pools(self, is_timed: bool) -> None:
        device = self._device.handle
        request = vk.VkCommandPoolCreateInfo(queueFamilyIndex=self._device.adapter.queue_family)
        pool = destroy_with(self, vk.vkDestroyCommandPool, device, vk.vkCreateCommandPool(device, request, None))
        request = vk.VkCommandBufferAllocateInfo(commandPool=pool, commandBufferCount=1)
        self.handle: Handle = vk.vkAllocateCommandBuffers(device, request)[0]
        pipelines = [cast(Pipeline, each.executable) for each in self._commands if isinstance(each, Dispatch)]
        if pipelines:
            counts = Counter(b"".join(pipeline.descriptors for pipeline in pipelines))
            sizes = [vk.VkDescriptorPoolSize(kind, count) for kind, count in counts.items()]
            request = vk.VkDescriptorPoolCreateInfo(maxSets=len(pipelines), pPoolSizes=sizes)
            self._descriptors = vk.vkCreateDescriptorPool(device, request, None)
            destroy_with(self, vk.vkDestroyDescriptorPool, device, self._descriptors)
        if is_timed:
            request = vk.VkQueryPoolCreateInfo(queryType=vk.VK_QUERY_TYPE_TIMESTAMP, queryCount=len(self._commands) + 1)
            self._queries = destroy_with(
                self, vk.vkDestroyQueryPool, device, vk.vkCreateQueryPool(device, request, None)
            )

    def _barrier(self, stages: int, accesses: int) -> None:
        fields = [vk.VK_STRUCTURE_TYPE_MEMORY_BARRIER, vk.ffi.NULL, _WRITES, accesses]
        barrier, null = vk.ffi.new("VkMemoryBarrier*", fields), vk.ffi.NULL
        vk.lib.vkCmdPipelineBarrier(self.handle, _WORK, stages, 0, 1, barrier, 0, null, 0, null)

    def _make_general(self, image: VulkanImage) -> None:
        barrier = vk.VkImageMemoryBarrier(
            dstAccessMask=_READS | _WRITES,
            newLayout=vk.VK_IMAGE_LAYOUT_GENERAL,
            image=image.image,
            subresourceRange=image.whole,
        )
        vk.vkCmdPipelineBarrier(self.handle, _WORK, _WORK, 0, 0, None, 0, None, 1, [barrier])

    def _copy(self, copy: Copy, memories: Sequence[VulkanMemory]) -> None:
        region = vk.ffi.new("VkBufferCopy*", [copy.source.offset, copy.target.offset, copy.source.nbytes])
        source, target = (cast(VulkanBuffer, memories[span.slot]).buffer for span in (copy.source, copy.target))
        vk.lib.vkCmdCopyBuffer(self.handle, source, target, 1, region)

    def _dispatch(self, dispatch: Dispatch, memories: Sequence[VulkanMemory]) -> None:
        pipeline, compute = cast(Pipeline, dispatch.executable), vk.VK_PIPELINE_BIND_POINT_COMPUTE
        descriptors = self._describe(pipeline, dispatch, memories)
        constants = vk.ffi.new("uint32_t[]", [dispatch.workgroups, *dispatch.parameters])
        rows = -(-dispatch.workgroups // self._device.max_row_length)
        vk.lib.vkCmdBindPipeline(self.handle, compute, pipeline.handle)
        vk.lib.vkCmdBindDescriptorSets(self.handle, compute, pipeline.layout, 0, 1, descriptors, 0, vk.ffi.NULL)
        stage = vk.VK_SHADER_STAGE_COMPUTE_BIT
        vk.lib.vkCmdPushConstants(self.handle, pipeline.layout, stage, 0, 4 * len(constants), constants)
        vk.lib.vkCmdDispatch(self.handle, -(-dispatch.workgroups // rows), rows, 1)

    def _describe(self, pipeline: Pipeline, dispatch: Dispatch, memories: Sequence[VulkanMemory]) -> Handle:
        device = self._device.handle
        request = vk.VkDescriptorSetAllocateInfo(descriptorPool=self._descriptors, pSetLayouts=[pipeline.set_layout])
        sets = vk.vkAllocateDescriptorSets(device, request)
        kind = vk.VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET
        write = vk.ffi.new("VkWriteDescriptorSet*", {"sType": kind, "dstSet": sets[0], "descriptorCount": 1})
        for write.dstBinding, (write.descriptorType, span) in enumerate(
            zip(pipeline.descriptors, dispatch.buffers, strict=False)
        ):
            match memories[span.slot]:
                case VulkanImage(view=view):
                    fields = [vk.ffi.NULL, view, vk.VK_IMAGE_LAYOUT_GENERAL]
                    write.pImageInfo = _info = vk.ffi.new("VkDescriptorImageInfo*", fields)
                case VulkanBuffer(buffer=buffer):
                    write.pBufferInfo = _info = vk.ffi.new(
                        "VkDescriptorBufferInfo*", [buffer, span.offset, span.nbytes]
                    )
            vk.lib.vkUpdateDescriptorSets(device, 1, write, 0, vk.ffi.NULL)
        return sets
