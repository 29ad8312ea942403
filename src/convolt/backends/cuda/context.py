"""A device's primary context, which PyTorch and CuPy share, and the order of the work on it."""

import contextlib
import threading
from collections.abc import Callable

from convolt import forks
from convolt.backends.cuda.driver import cu, made
from convolt.errors import DeviceError

#: Where work goes unless a caller's arrays come with a stream. This is its handle in CUDA, and its name in DLPack.
DEFAULT_STREAM = 1

_UNTIMED = 0x2


class _Wanted(threading.local):
    stream = DEFAULT_STREAM


class Context:
    """`with context:` makes it current on this thread, and then puts back the caller's."""

    def __init__(self, device: int) -> None:
        self._handle = made(cu.DevicePrimaryCtxRetain, device)
        self._lock, self._wanted, self._last_stream = threading.RLock(), _Wanted(), DEFAULT_STREAM
        self.capturing = threading.Lock()  # held while a graph is captured, which a wait for the context would spoil
        self._doomed: list[tuple[Callable[[int], None], int, bool]] = []
        with self:
            self._event = made(cu.EventCreate, _UNTIMED)

    def __enter__(self) -> None:
        cu.CtxPushCurrent(self._handle)

    def __exit__(self, *exception: object) -> None:
        cu.CtxPopCurrent(None)

    def use_stream(self, stream: int) -> None:
        """Where this thread's work goes from now on."""
        self._wanted.stream = stream

    def enqueue(self, work: Callable[..., None], *arguments: object) -> None:
        """Call `work(*arguments, stream)`, with this thread's stream behind all of Convolt's work on any other."""
        stream = self._wanted.stream
        with self._lock, self:
            if stream != self._last_stream:
                if self._last_stream == DEFAULT_STREAM:
                    cu.EventRecord(self._event, DEFAULT_STREAM)
                cu.StreamWaitEvent(stream, self._event, 0)
                self._last_stream = stream
            work(*arguments, stream)
            if stream != DEFAULT_STREAM:  # now, since its owner may destroy it before the next call
                cu.EventRecord(self._event, stream)

    def wait(self) -> None:
        self.enqueue(lambda stream: None)
        with self:
            cu.StreamSynchronize(self._wanted.stream)

    def destroy_with(self, owner: object, destroy: Callable[[int], None], handle: int, waits: bool = True) -> int:
        """Give `handle` the lifetime of `owner`, and of the work that may use it. At exit the driver reclaims it."""
        forks.finalize(owner, self._destroy, destroy, handle, waits)
        return handle

    def _destroy(self, destroy: Callable[[int], None], handle: int, waits: bool) -> None:
        self._doomed.append((destroy, handle, waits))
        if not self.capturing.acquire(blocking=False):
            return
        try:
            with contextlib.suppress(DeviceError), self:  # a failed context has freed everything, and its calls say so
                while self._doomed:
                    destroy, handle, waits = self._doomed.pop()
                    if waits:
                        cu.CtxSynchronize()
                    destroy(handle)
        finally:
            self.capturing.release()
