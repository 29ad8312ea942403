"""Recordings. A long one keeps a command buffer for each set of memories that it is launched on."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import vulkan as vk

from convolt.backends.device import Command, Memory, Recording
from convolt.backends.vulkan.api import destroy_with, reporting
from convolt.backends.vulkan.commands import BoundCommands, Call
from convolt.backends.vulkan.memory import VulkanMemory
from convolt.backends.vulkan.queue import CommandBuffer
from convolt.errors import DeviceError
from convolt.recent import Recent

if TYPE_CHECKING:
    from convolt.backends.vulkan.device import VulkanDevice

_KEPT_BINDINGS = 32
_MOST_WRITTEN_ANEW = 3  # commands; up to this many cost less to write again than a command buffer costs to run


class VulkanRecording(Recording):
    def __init__(self, device: VulkanDevice, commands: Sequence[Command]) -> None:
        self._device, self._commands = device, list(commands)
        self._bound: Recent[tuple[int, ...], tuple[BoundCommands, CommandBuffer | None]] = Recent(_KEPT_BINDINGS)

    def launch(self, memories: Sequence[Memory]) -> None:
        key = tuple([memory.serial for memory in cast("Sequence[VulkanMemory]", memories)])
        if not (found := self._bound.get(key)):
            found = self._bound[key] = self._record(memories)
        bound, buffer = found
        self._device.queue.submit(buffer or bound.calls, uses=(bound, memories))

    def profile(self, memories: Sequence[Memory]) -> list[float]:
        device, bound, count = self._device, self._bind(memories), len(self._commands) + 1
        if not device.adapter.timestamp_bits:
            raise DeviceError(f"{device.info.id} has no timers, so its kernels cannot be profiled")
        with reporting("timing kernels"):
            request = vk.VkQueryPoolCreateInfo(queryType=vk.VK_QUERY_TYPE_TIMESTAMP, queryCount=count)
            queries = destroy_with(
                bound, vk.vkDestroyQueryPool, device.handle, vk.vkCreateQueryPool(device.handle, request, None)
            )
            calls: list[Call] = [(vk.lib.vkCmdResetQueryPool, (queries, 0, count))]
            for number, step in enumerate([[], *bound.steps]):
                calls += [*step, (vk.lib.vkCmdWriteTimestamp, (vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, queries, number))]
            device.queue.submit(calls, uses=(bound, memories))
            device.wait()
            ticks = vk.ffi.new("uint64_t[]", count)
            vk.vkGetQueryPoolResults(device.handle, queries, 0, count, 8 * count, ticks, 8, vk.VK_QUERY_RESULT_64_BIT)
        period, wrap = device.adapter.properties.limits.timestampPeriod * 1e-9, 1 << device.adapter.timestamp_bits
        return [(end - start) % wrap * period for start, end in itertools.pairwise(ticks)]

    def _record(self, memories: Sequence[Memory]) -> tuple[BoundCommands, CommandBuffer | None]:
        bound = self._bind(memories)
        if len(self._commands) <= _MOST_WRITTEN_ANEW:
            return bound, None
        buffer = self._device.queue.new_buffer()
        buffer.begin(vk.VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT)
        buffer.write(bound.calls)
        buffer.end()
        return bound, buffer

    def _bind(self, memories: Sequence[Memory]) -> BoundCommands:
        own = cast("Sequence[VulkanMemory]", memories)
        return BoundCommands(self._device.handle, self._device.max_row_length, self._commands, own)
