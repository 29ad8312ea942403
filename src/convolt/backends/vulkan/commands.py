"""Commands that are bound to their memories, ready to be written into any command buffer."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias, cast

import vulkan as vk

from convolt.backends.device import Command, Copy, Dispatch
from convolt.backends.vulkan.api import Handle, destroy_with, reporting
from convolt.backends.vulkan.memory import VulkanBuffer, VulkanImage, VulkanMemory
from convolt.backends.vulkan.pipeline import Pipeline

#: A `vkCmd` function, and its arguments after the command buffer.
Call: TypeAlias = tuple[Callable[..., None], tuple[Any, ...]]

_WORK = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | vk.VK_PIPELINE_STAGE_TRANSFER_BIT
_WRITES = vk.VK_ACCESS_SHADER_WRITE_BIT | vk.VK_ACCESS_TRANSFER_WRITE_BIT
_READS = vk.VK_ACCESS_SHADER_READ_BIT | vk.VK_ACCESS_TRANSFER_READ_BIT
_NULL = vk.ffi.NULL


class BoundCommands:
    """`steps` has the calls for each command, each behind a barrier. The first orders it against earlier work.

    `calls` has them all, without the barriers of dispatches that need not wait.
    """

    def __init__(
        self, device: Handle, row_length: int, commands: Sequence[Command], memories: Sequence[VulkanMemory]
    ) -> None:
        self._device, self._row_length, self._commands = device, row_length, commands
        with reporting("recording commands"):
            self._create_pool([cast(Pipeline, each.executable) for each in commands if isinstance(each, Dispatch)])
            self.steps = [
                [
                    _between(before, each),
                    *(_copy(each, memories) if isinstance(each, Copy) else self._dispatch(each, memories)),
                ]
                for before, each in zip([None, *commands], commands, strict=False)
            ]
        if any(memory.host is not None for memory in memories):
            self.steps[-1].append(_barrier(_WORK, _WRITES, vk.VK_PIPELINE_STAGE_HOST_BIT, vk.VK_ACCESS_HOST_READ_BIT))
        unbarred = (isinstance(each, Dispatch) and not each.waits for each in commands)
        self.calls = [call for step, skips in zip(self.steps, unbarred, strict=True) for call in step[skips:]]

    def _create_pool(self, pipelines: Sequence[Pipeline]) -> None:
        if pipelines:
            counts = Counter(b"".join(pipeline.descriptors for pipeline in pipelines))
            sizes = [vk.VkDescriptorPoolSize(kind, count) for kind, count in counts.items()]
            request = vk.VkDescriptorPoolCreateInfo(maxSets=len(pipelines), pPoolSizes=sizes)
            self._pool = vk.vkCreateDescriptorPool(self._device, request, None)
            destroy_with(self, vk.vkDestroyDescriptorPool, self._device, self._pool)

    def _dispatch(self, dispatch: Dispatch, memories: Sequence[VulkanMemory]) -> Iterator[Call]:
        pipeline, compute = cast(Pipeline, dispatch.executable), vk.VK_PIPELINE_BIND_POINT_COMPUTE
        constants = vk.ffi.new("uint32_t[]", [dispatch.workgroups, *dispatch.parameters])
        rows, descriptors = -(-dispatch.workgroups // self._row_length), self._describe(pipeline, dispatch, memories)
        yield vk.lib.vkCmdBindPipeline, (compute, pipeline.handle)
        yield vk.lib.vkCmdBindDescriptorSets, (compute, pipeline.layout, 0, 1, descriptors, 0, _NULL)
        yield (
            vk.lib.vkCmdPushConstants,
            (pipeline.layout, vk.VK_SHADER_STAGE_COMPUTE_BIT, 0, 4 * len(constants), constants),
        )
        yield vk.lib.vkCmdDispatch, (-(-dispatch.workgroups // rows), rows, 1)

    def _describe(self, pipeline: Pipeline, dispatch: Dispatch, memories: Sequence[VulkanMemory]) -> Handle:
        request = vk.VkDescriptorSetAllocateInfo(descriptorPool=self._pool, pSetLayouts=[pipeline.set_layout])
        sets = vk.vkAllocateDescriptorSets(self._device, request)
        fields = {"sType": vk.VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET, "dstSet": sets[0], "descriptorCount": 1}
        write = vk.ffi.new("VkWriteDescriptorSet*", fields)
        for slot, (kind, span) in enumerate(zip(pipeline.descriptors, dispatch.buffers, strict=False)):
            write.dstBinding, write.descriptorType = slot, kind
            match memories[span.slot]:
                case VulkanImage(view=view):
                    write.pImageInfo = _alive = vk.ffi.new(
                        "VkDescriptorImageInfo*", [_NULL, view, vk.VK_IMAGE_LAYOUT_GENERAL]
                    )
                case VulkanBuffer(buffer=buffer):
                    write.pBufferInfo = _alive = vk.ffi.new(
                        "VkDescriptorBufferInfo*", [buffer, span.offset, span.nbytes]
                    )
            vk.lib.vkUpdateDescriptorSets(self._device, 1, write, 0, _NULL)
        return sets


def make_general(image: VulkanImage) -> Call:
    """Brings a new image into the general layout, which it then keeps."""
    barrier = vk.VkImageMemoryBarrier(
        dstAccessMask=_READS | _WRITES,
        newLayout=vk.VK_IMAGE_LAYOUT_GENERAL,
        image=image.image,
        subresourceRange=image.whole,
    )
    return vk.vkCmdPipelineBarrier, (_WORK, _WORK, 0, 0, None, 0, None, 1, [barrier])


def _between(before: Command | None, after: Command) -> Call:
    """Within a run of kernels, the barrier that opened it has already dealt with earlier copies."""
    if isinstance(before, Dispatch) and isinstance(after, Dispatch):
        compute, writes = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, vk.VK_ACCESS_SHADER_WRITE_BIT
        return _barrier(compute, writes, compute, writes | vk.VK_ACCESS_SHADER_READ_BIT)
    return _barrier(_WORK, _WRITES, _WORK, _READS | _WRITES)


def _barrier(earlier_stages: int, writes: int, stages: int, accesses: int) -> Call:
    barrier = vk.ffi.new("VkMemoryBarrier*", [vk.VK_STRUCTURE_TYPE_MEMORY_BARRIER, _NULL, writes, accesses])
    return vk.lib.vkCmdPipelineBarrier, (earlier_stages, stages, 0, 1, barrier, 0, _NULL, 0, _NULL)


def _copy(copy: Copy, memories: Sequence[VulkanMemory]) -> Iterator[Call]:
    source, target = (cast(VulkanBuffer, memories[span.slot]).buffer for span in (copy.source, copy.target))
    region = vk.ffi.new("VkBufferCopy*", [copy.source.offset, copy.target.offset, copy.source.nbytes])
    yield vk.lib.vkCmdCopyBuffer, (source, target, 1, region)
