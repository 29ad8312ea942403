"""The one queue of a device, and what must stay alive until the work on it is done."""

import threading
import time
from collections import deque
from collections.abc import Sequence

import vulkan as vk

from convolt.backends.vulkan.api import Handle, destroy_with, reporting
from convolt.backends.vulkan.commands import Call

#: Python runs at most this many submissions ahead of the device, which bounds the memory that they hold.
_DEPTH = 8
_BATCH = 16  # launches in a submission
_GATHERING_SECONDS = 2e-4  # a submission costs the host more than a launch, so a smaller one comes no more often
_POLLING_SECONDS = 1e-3  # waking from the driver's wait takes as long as a dozen small kernels
_PATIENCE_NS = 100_000_000  # between waits, Python gets to see Ctrl-C


class CommandBuffer:
    """It has a pool of its own, so that any thread may write it and the collector may free it."""

    def __init__(self, device: Handle, family: int) -> None:
        with reporting("recording commands"):
            request = vk.VkCommandPoolCreateInfo(
                flags=vk.VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT, queueFamilyIndex=family
            )
            pool = destroy_with(self, vk.vkDestroyCommandPool, device, vk.vkCreateCommandPool(device, request, None))
            self.handles = vk.vkAllocateCommandBuffers(
                device, vk.VkCommandBufferAllocateInfo(commandPool=pool, commandBufferCount=1)
            )
        self._handle = self.handles[0]

    def begin(self, flags: int) -> None:
        request = vk.ffi.new(
            "VkCommandBufferBeginInfo*", [vk.VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, vk.ffi.NULL, flags]
        )
        _check(vk.lib.vkBeginCommandBuffer(self._handle, request))

    def write(self, calls: Sequence[Call]) -> None:
        for function, arguments in calls:
            function(self._handle, *arguments)

    def end(self) -> None:
        _check(vk.lib.vkEndCommandBuffer(self._handle))


class Queue:
    """Submissions are numbered, and a timeline semaphore counts those that are done.

    A command buffer costs the device about 10 us, which is more than a small kernel. So while the device has work in
    hand, loose commands are gathered into one. Nothing can tell, since results are seen only after `wait`.
    """

    def __init__(self, device: Handle, family: int) -> None:
        self._device, self._family, self._handle = device, family, vk.vkGetDeviceQueue(device, family, 0)
        timeline = vk.VkSemaphoreTypeCreateInfo(semaphoreType=vk.VK_SEMAPHORE_TYPE_TIMELINE)
        self._semaphore = vk.ffi.new("VkSemaphore[1]")
        self._semaphore[0] = vk.vkCreateSemaphore(device, vk.VkSemaphoreCreateInfo(pNext=timeline), None)
        self._lock = threading.Lock()
        self._gathered: list[tuple[Sequence[Call], object]] = []
        self._pending: deque[tuple[int, CommandBuffer | None, object]] = deque()
        self._spare: list[CommandBuffer] = []
        self._next_due = 0.0
        # The structures are filled in place: building them through the bindings would cost more than the call.
        self._submitted, self._done = vk.ffi.new("uint64_t[1]"), vk.ffi.new("uint64_t[1]")
        self._values = vk.VkTimelineSemaphoreSubmitInfo(pSignalSemaphoreValues=self._submitted)
        self._submission = vk.VkSubmitInfo(pNext=self._values, commandBufferCount=1, pSignalSemaphores=self._semaphore)

    def new_buffer(self) -> CommandBuffer:
        return CommandBuffer(self._device, self._family)

    def submit(self, work: CommandBuffer | Sequence[Call], uses: object) -> None:
        with self._lock:
            if isinstance(work, CommandBuffer):
                self._flush()
                self._send(work, None, (work, uses))
            else:
                self._gathered.append((work, uses))
                if len(self._gathered) >= _BATCH or (time.perf_counter() >= self._next_due and self._retire() < 2):
                    self._flush()
            overdue = self._submitted[0] - _DEPTH
        if len(self._pending) > _DEPTH:
            self._wait_for(max(overdue, 0))

    def wait(self) -> None:
        with self._lock:
            self._flush()
            number = self._submitted[0]
        self._wait_for(number, polls_until=time.perf_counter() + _POLLING_SECONDS)

    def _flush(self) -> None:
        if self._gathered:
            self._retire()
            buffer = self._spare.pop() if self._spare else self.new_buffer()
            buffer.begin(vk.VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT)
            for calls, _ in self._gathered:
                buffer.write(calls)
            buffer.end()
            gathered, self._gathered = self._gathered, []
            self._send(buffer, buffer, gathered)
            self._next_due = time.perf_counter() + _GATHERING_SECONDS

    def _send(self, buffer: CommandBuffer, reusable: CommandBuffer | None, uses: object) -> None:
        self._submission.pCommandBuffers = buffer.handles
        self._submitted[0] += 1
        if status := vk.lib.vkQueueSubmit(self._handle, 1, vk.ffi.addressof(self._submission), vk.ffi.NULL):
            self._submitted[0] -= 1
            _check(status)
        self._pending.append((self._submitted[0], reusable, uses))

    def _retire(self) -> int:
        """Let go of the submissions that are done, and say how many are not."""
        _check(vk.lib.vkGetSemaphoreCounterValue(self._device, self._semaphore[0], self._done))
        while self._pending and self._pending[0][0] <= self._done[0]:
            if reusable := self._pending.popleft()[1]:
                self._spare.append(reusable)
        return len(self._pending)

    def _wait_for(self, number: int, polls_until: float = 0) -> None:
        value = vk.ffi.new("uint64_t*", number)
        fields = [vk.VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO, vk.ffi.NULL, 0, 1, self._semaphore, value]
        request = vk.ffi.new("VkSemaphoreWaitInfo*", fields)
        status = vk.VK_TIMEOUT
        while status == vk.VK_TIMEOUT:
            status = vk.lib.vkWaitSemaphores(self._device, request, _PATIENCE_NS * (time.perf_counter() > polls_until))
        _check(status)
        with self._lock:
            self._retire()


def _check(status: int) -> None:
    if status:
        with reporting("running kernels"):
            raise vk.exception_codes.get(status, vk.VkError)
