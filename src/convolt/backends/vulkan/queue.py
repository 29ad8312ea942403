"""The one queue of a device, and what must stay alive until the work on it is done."""

import threading
from collections import deque

import vulkan as vk

from convolt.backends.vulkan.api import Handle, reporting

#: Python runs at most this many submissions ahead of the device, which bounds the memory that they hold.
_DEPTH = 64
_PATIENCE_NS = 100_000_000  # between waits, Python gets to see Ctrl-C


class Queue:
    """Submissions are numbered, and a timeline semaphore counts those that are done."""

    def __init__(self, device: Handle, family: int) -> None:
        self._device, self._handle = device, vk.vkGetDeviceQueue(device, family, 0)
        timeline = vk.VkSemaphoreTypeCreateInfo(semaphoreType=vk.VK_SEMAPHORE_TYPE_TIMELINE)
        self._semaphore = vk.ffi.new("VkSemaphore[1]")
        self._semaphore[0] = vk.vkCreateSemaphore(device, vk.VkSemaphoreCreateInfo(pNext=timeline), None)
        self._lock = threading.Lock()
        self._pending: deque[tuple[int, object]] = deque()
        # The structures are filled in place: building them through the bindings would cost more than the call.
        self._submitted, self._commands = vk.ffi.new("uint64_t[1]"), vk.ffi.new("VkCommandBuffer[1]")
        self._values = vk.VkTimelineSemaphoreSubmitInfo(pSignalSemaphoreValues=self._submitted)
        self._submission = vk.VkSubmitInfo(
            pNext=self._values, pCommandBuffers=self._commands, pSignalSemaphores=self._semaphore
        )

    def submit(self, commands: Handle, uses: object) -> None:
        with self._lock:
            self._commands[0] = commands
            self._submitted[0] += 1
            if status := vk.lib.vkQueueSubmit(self._handle, 1, vk.ffi.addressof(self._submission), vk.ffi.NULL):
                self._submitted[0] -= 1
                _fail(status)
            self._pending.append((number := self._submitted[0], uses))
        if len(self._pending) > _DEPTH:
            self._wait_for(number - _DEPTH // 2)

    def wait(self) -> None:
        with self._lock:
            number = self._submitted[0]
        self._wait_for(number)

    def _wait_for(self, number: int) -> None:
        value = vk.ffi.new("uint64_t*", number)
        fields = [vk.VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO, vk.ffi.NULL, 0, 1, self._semaphore, value]
        request = vk.ffi.new("VkSemaphoreWaitInfo*", fields)
        while status := vk.lib.vkWaitSemaphores(self._device, request, _PATIENCE_NS):
            if status != vk.VK_TIMEOUT:
                _fail(status)
        with self._lock:
            while self._pending and self._pending[0][0] <= number:
                self._pending.popleft()


def _fail(status: int) -> None:
    with reporting("running kernels"):
        raise vk.exception_codes.get(status, vk.VkError)
