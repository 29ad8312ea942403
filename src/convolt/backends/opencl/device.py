"""An open OpenCL device. It has one in-order queue."""

import warnings
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pyopencl

from convolt import archive, forks
from convolt.backends.device import Command, Copy, Device, Dispatch, Executable, Gpu, Limits, Memory, Recording
from convolt.backends.opencl.adapter import Adapter
from convolt.backends.opencl.emitter import emit
from convolt.errors import DEVICE_ADVICE, DeviceError
from convolt.lang import ir
from convolt.scalar.dtypes import Array, DType

cl: Any = pyopencl

# NVIDIA's compiler leaves a note in the log of every kernel, whatever its options.
warnings.filterwarnings("ignore", category=cl.CompilerWarning)

_MOST_AHEAD = 64  # launches of a model that the host may be ahead of the device
_CHANNEL_TYPES = {DType.F16: cl.channel_type.HALF_FLOAT, DType.F32: cl.channel_type.FLOAT}


@dataclass(frozen=True)
class Binary:
    code: Array
    threads: int
    is_image: tuple[bool, ...]  # for each slot


class _Program(Executable):
    def __init__(self, handle: Any, binary: Binary) -> None:
        self.handle, self.binary = handle, binary
        forks.kept_in_child(self)


class _Memory(Memory):
    def __init__(self, handle: Any, nbytes: int, host: Array | None = None) -> None:
        self.handle, self.nbytes, self.host = handle, nbytes, host
        forks.kept_in_child(self)


class _Flag(_Memory):
    """A kernel must not write a buffer that is mapped, so the word is read back behind every launch."""

    def __init__(self, handle: Any, host: Array) -> None:
        super().__init__(handle, host.nbytes, host)
        self._reads: deque[Any] = deque(maxlen=_MOST_AHEAD)  # dropping an event waits for it

    def read_back(self, queue: Any) -> None:
        self._reads.append(cl.enqueue_copy(queue, self.host, self.handle, is_blocking=False))


class OpenClDevice(Device):
    def __init__(self, adapter: Adapter) -> None:
        self.info, self._adapter, handle = adapter.info, adapter, adapter.handle
        side = min(handle.image2d_max_width, handle.image2d_max_height) if handle.image_support else 0
        most = handle.max_mem_alloc_size
        # Arguments may take 1 KiB, of which a buffer takes 16 bytes.
        self.limits = Limits(32, 64, most, 2**31 - 1, most, image_side=(1 << side.bit_length()) // 2)
        self.fingerprint = f"opencl {self.info.name} {self.info.driver} {handle.version} {adapter.dialect}"
        with _reporting(f"opening {self.info.id}"):
            self._context = cl.Context([handle])
            self._queue = cl.CommandQueue(self._context)

    @property
    def machine(self) -> Gpu:
        return self._adapter.gpu

    def compile(self, function: ir.Function) -> bytes:
        with _reporting("compiling a kernel"):
            program = cl.Program(self._context, emit(function, self._adapter.dialect)).build(["-w"], cache_dir=False)
            code = np.frombuffer(program.binaries[0], np.uint8)
        images = {image.slot for image in function.images}
        return archive.to_bytes(
            Binary(code, function.threads, tuple(slot in images for slot in range(function.buffers)))
        )

    def listing(self, function: ir.Function) -> tuple[str, bytes]:
        return ".cl", emit(function, self._adapter.dialect).encode()

    def load(self, binary: bytes) -> Executable:
        parsed: Binary = archive.from_bytes(memoryview(binary))
        with _reporting("loading a kernel"):
            return _Program(cl.Program(self._context, [self._adapter.handle], [parsed.code.tobytes()]).build(), parsed)

    def allocate(self, nbytes: int) -> Memory:
        if nbytes > self.info.memory:  # NVIDIA's driver would not say so until the first use
            raise DeviceError(f"{self.info.id} has less than {nbytes / 2**20:,.0f} MiB of memory; use a smaller input")
        with _reporting(f"allocating {nbytes / 2**20:,.0f} MiB"):
            return _Memory(cl.Buffer(self._context, cl.mem_flags.READ_WRITE, nbytes), nbytes)

    def allocate_staging(self, nbytes: int) -> Memory:
        """A buffer that stays mapped, and is used only as host memory: that is how OpenCL gives out pinned pages."""
        with _reporting(f"allocating {nbytes / 2**20:,.0f} MiB"):
            buffer = cl.Buffer(self._context, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, nbytes)
            host, _ = cl.enqueue_map_buffer(
                self._queue, buffer, cl.map_flags.READ | cl.map_flags.WRITE, 0, nbytes, "u1"
            )
        return _Memory(buffer, nbytes, host)

    def allocate_flag(self) -> Memory:
        host = super().allocate_flag().host
        assert host is not None
        return _Flag(cast(_Memory, self.upload(host)).handle, host)

    def allocate_image(self, dtype: DType, width: int, height: int) -> Memory:
        format = cl.ImageFormat(cl.channel_order.RGBA, _CHANNEL_TYPES[dtype])
        with _reporting("allocating an image"):
            image = cl.create_image(self._context, cl.mem_flags.READ_WRITE, format, (width, height))
        return _Memory(image, 4 * dtype.size * width * height)

    def record(self, commands: Sequence[Command]) -> Recording:
        with _reporting("recording commands"):
            return _Recording(self._queue, commands)

    def wait(self) -> None:
        with _reporting("running kernels"):
            self._queue.finish()


class _Recording(Recording):
    """OpenCL cannot record commands. Each dispatch keeps a kernel with its arguments set, and costs one call."""

    def __init__(self, queue: Any, commands: Sequence[Command]) -> None:
        self._queue = queue
        self._steps = [_Copy(each) if isinstance(each, Copy) else _Launch(each) for each in commands]
        forks.kept_in_child(self)

    def launch(self, memories: Sequence[Memory]) -> None:
        with _reporting("running kernels"):
            for step in self._steps:
                step.enqueue(self._queue, cast("Sequence[_Memory]", memories))
            if isinstance(memories[0], _Flag):
                memories[0].read_back(self._queue)
            self._queue.flush()

    def profile(self, memories: Sequence[Memory]) -> list[float]:
        with _reporting("running kernels"):
            self._queue.finish()
            timed = cl.CommandQueue(self._queue.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
            events = [step.enqueue(timed, cast("Sequence[_Memory]", memories)) for step in self._steps]
            timed.finish()
            return [(event.profile.end - event.profile.start) * 1e-9 for event in events]


class _Copy:
    def __init__(self, copy: Copy) -> None:
        self._copy = copy

    def enqueue(self, queue: Any, memories: Sequence[_Memory]) -> Any:
        """With the host it blocks: pyopencl would wait anyway, as the event that guards the array is dropped."""
        a, b = self._copy.source, self._copy.target
        source, target = memories[a.slot], memories[b.slot]
        if source.host is not None:
            return cl.enqueue_copy(queue, target.handle, source.host[a.offset :][: a.nbytes], dst_offset=b.offset)
        if target.host is not None:
            return cl.enqueue_copy(queue, target.host[b.offset :][: a.nbytes], source.handle, src_offset=a.offset)
        offsets = {"src_offset": a.offset, "dst_offset": b.offset}
        return cl.enqueue_copy(queue, target.handle, source.handle, byte_count=a.nbytes, **offsets)


class _Launch:
    def __init__(self, dispatch: Dispatch) -> None:
        self._program = cast(_Program, dispatch.executable)
        binary, self._kernel = self._program.binary, cl.Kernel(self._program.handle, "run")
        self._sizes = (dispatch.workgroups * binary.threads,), (binary.threads,)
        self._slots: dict[int, int] = {}  # by the argument's position
        self._bound: dict[int, weakref.ref[_Memory]] = {}
        position = 0
        for span, is_image in zip(dispatch.buffers, binary.is_image, strict=False):
            self._slots[position] = span.slot
            if not is_image:
                self._kernel.set_arg(position + 1, np.uint64(span.offset))
            position += 1 if is_image else 2
        for number, value in enumerate(dispatch.parameters):
            self._kernel.set_arg(position + number, np.int32(value))

    def enqueue(self, queue: Any, memories: Sequence[_Memory]) -> Any:
        for position, slot in self._slots.items():
            if position not in self._bound or self._bound[position]() is not memories[slot]:
                self._kernel.set_arg(position, memories[slot].handle)
                self._bound[position] = weakref.ref(memories[slot])
        return cl.enqueue_nd_range_kernel(queue, self._kernel, *self._sizes)


@contextmanager
def _reporting(doing: str) -> Iterator[None]:
    try:
        yield
    except cl.MemoryError as error:
        raise DeviceError(f"OpenCL ran out of memory {doing}; use a smaller input or another device") from error
    except cl.Error as error:
        raise DeviceError(f"OpenCL failed {doing} ({str(error).splitlines()[0]}); {DEVICE_ADVICE}") from error
