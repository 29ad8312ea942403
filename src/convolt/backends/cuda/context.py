"""A device's primary context, which PyTorch and CuPy share, and the order of the work on it."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator

from convolt.backends.cuda.driver import cu, made
from convolt.errors import DeviceError

#: All work is ordered as if it ran on the legacy default stream. This is its handle in CUDA, and its name in DLPack.
DEFAULT_STREAM = 1

_UNTIMED = 0x2


class _Stream(threading.local):
    handle = DEFAULT_STREAM


class Context:
    """`with context:` makes it current on this thread, and then puts back the caller's."""

    def __init__(self, device: int) -> None:
        self._handle = made(cu.DevicePrimaryCtxRetain, device)
        self._lock = threading.RLock()
        #: Where this thread's launches go.
        self.stream = _Stream()
        with self:
            self._event = made(cu.EventCreate, _UNTIMED)

    def __enter__(self) -> None:
        cu.CtxPushCurrent(self._handle)

    def __exit__(self, *exception: object) -> None:
        cu.CtxPopCurrent(None)

    def order(self, first: int, second: int) -> None:
        """Make the stream `second` wait for what is on `first` now."""
        with self._lock, self:
            cu.EventRecord(self._event, first)
            cu.StreamWaitEvent(second, self._event, 0)

    @contextlib.contextmanager
    def on_stream(self, stream: int) -> Iterator[None]:
        """Launch on the caller's `stream`, after all of Convolt's earlier work and before all of its later work."""
        with self._lock:
            self.order(DEFAULT_STREAM, stream)
            self.stream.handle = stream
            try:
                yield
            finally:
                self.stream.handle = DEFAULT_STREAM
                self.order(stream, DEFAULT_STREAM)

    def destroy_with(self, owner: object, destroy: Callable[[int], None], handle: int) -> int:
        """Give `handle` the lifetime of `owner`, and of the work that may use it. At exit the driver reclaims it."""
        weakref.finalize(owner, self._destroy, destroy, handle).atexit = False
        return handle

    def _destroy(self, destroy: Callable[[int], None], handle: int) -> None:
        with contextlib.suppress(DeviceError), self:  # a failed context has freed everything, and its calls say so
            cu.CtxSynchronize()
            destroy(handle)
