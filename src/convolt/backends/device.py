"""What every back end provides: a device that compiles kernels, holds buffers and replays recorded commands."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from convolt.lang import MatrixUnit, ir
from convolt.scalar.dtypes import Array, DType

#: The boundary, in bytes, on which allocations and the spans of a dispatch start. Vulkan may ask for no more.
ALIGNMENT = 256


@dataclass(frozen=True)
class DeviceInfo:
    """A device as `convolt.devices()` lists it. Listing does not open it."""

    id: str  # "vulkan:0", "cpu"
    name: str
    kind: Literal["discrete", "integrated", "software", "cpu"]
    driver: str
    memory: int  # bytes
    features: tuple[str, ...]  # for people to read: "fp16", "matrix 16x16x16", "avx2", "8 cores"


@dataclass(frozen=True)
class Processor:
    """What a schedule needs to know about a CPU."""

    lanes: int  # fp32 numbers in a vector register
    registers: int  # vector registers
    threads: int = 1
    byte_inputs: DType | None = None  # the bytes of which one instruction multiplies four by int8s, if it has one


@dataclass(frozen=True)
class Gpu:
    """What a schedule needs to know about a GPU."""

    multiprocessors: int  # an estimate where the driver does not tell
    subgroup_size: int
    max_threads: int  # in a workgroup
    shared_bytes: int  # for a workgroup
    sums: int  # fp32 sums that a thread can keep in registers beside its operands
    matrix_units: tuple[MatrixUnit, ...] = ()  # at most one for each type of factor
    has_half_arithmetic: bool = False
    is_hopper: bool = False  # whether it has what `convolt.lang.hopper` needs

    def matrix_unit(self, factors: DType) -> MatrixUnit | None:
        return next((unit for unit in self.matrix_units if unit.factors is factors), None)


#: A guess, for drivers that do not tell.
MULTIPROCESSORS_BY_KIND = {"discrete": 32, "integrated": 8, "software": 1}
#: Drivers never tell. A software one has no registers to fill, and takes minutes to compile a large unrolled tile.
SUMS_BY_KIND = {"discrete": 128, "integrated": 64, "software": 16}

Machine: TypeAlias = Processor | Gpu


@dataclass(frozen=True)
class Limits:
    buffers: int  # that one kernel can take
    parameters: int  # likewise
    span_bytes: int  # that one buffer of a kernel can cover
    span_elements: int  # likewise, which is as far as an index reaches
    allocation_bytes: int  # in one `Memory`
    image_side: int = 0  # texels along either axis of an image, a power of two; 0 if there are no images
    overlaps: bool = False  # whether it gains from a `Dispatch` that does not wait


class Memory:
    """An allocation on a device. It is freed once nothing refers to it and no submitted work uses it."""

    nbytes: int
    #: Its bytes as a uint8 array, if the host can reach them. Views of it must not outlive this object.
    host: Array | None


class Addressed(Memory):
    """Memory that is known by its address, as on the CPU and on CUDA. It may belong to an `owner` outside Convolt."""

    def __init__(self, address: int, nbytes: int, owner: object = None) -> None:
        self.address, self.nbytes, self.host, self.owner = address, nbytes, None, owner


class Executable:
    """A kernel that is ready to launch."""


@dataclass(frozen=True)
class Span:
    """A range of bytes in the memory that is given at position `slot` when a recording is launched."""

    slot: int
    offset: int
    nbytes: int


@dataclass(frozen=True)
class Dispatch:
    executable: Executable
    buffers: tuple[Span, ...]
    parameters: tuple[int, ...]
    workgroups: int
    #: If not, it may run beside the dispatches since the last one that does.
    waits: bool = True


@dataclass(frozen=True)
class Copy:
    source: Span
    target: Span


Command: TypeAlias = Dispatch | Copy


class Recording(ABC):
    """Commands that run in order, each seeing the writes of those before it. One thread uses it at a time."""

    @abstractmethod
    def launch(self, memories: Sequence[Memory]) -> None:
        """Queue the commands behind all earlier work. Python's work is constant on memories seen lately."""

    @abstractmethod
    def profile(self, memories: Sequence[Memory]) -> list[float]:
        """Run the commands and give the seconds that each took on the device."""


class Device(ABC):
    """An open device. Its methods may be called from several threads at once; failures are `DeviceError`s."""

    info: DeviceInfo
    limits: Limits
    #: Differs whenever a binary from `compile`, or `machine`, might differ: by hardware, driver or compiler.
    fingerprint: str
    #: Whether kernels can use the host's arrays where they are, as `Addressed` memory.
    shares_host_memory = False

    @property
    @abstractmethod
    def machine(self) -> Machine:
        """This may have to question the hardware, so a start from the cache does not ask."""

    @abstractmethod
    def compile(self, function: ir.Function) -> bytes:
        """All that `load` needs, in this or a later process. The slow work is done here."""

    @abstractmethod
    def listing(self, function: ir.Function) -> tuple[str, bytes]:
        """The code that `compile` hands to the driver or to LLVM, with the suffix for a file of it."""

    @abstractmethod
    def load(self, binary: bytes) -> Executable: ...

    @abstractmethod
    def allocate(self, nbytes: int) -> Memory:
        """The memory that is fastest for kernels. Its contents are undefined."""

    @abstractmethod
    def allocate_staging(self, nbytes: int) -> Memory:
        """Pinned memory with a `host` view, for `Copy` to read or write."""

    def allocate_flag(self) -> Memory:
        """A word of zeros that kernels may set. Its `host` view shows that, after a recording that has it at slot 0."""
        flag = self.allocate_staging(4)
        assert flag.host is not None
        flag.host[:] = 0
        return flag

    def allocate_image(self, dtype: DType, width: int, height: int) -> Memory:
        """A texture with four `dtype` in a texel, which only kernels can reach. Only where `limits` allow one."""
        raise NotImplementedError

    def use_stream(self, stream: int) -> None:
        """CUDA only. Put this thread's launches on the caller's `stream`, still in order with all other work."""
        raise NotImplementedError

    def hand_over(self, stream: int) -> None:
        """CUDA only. Make the caller's `stream` wait for everything that has been launched."""
        raise NotImplementedError

    @abstractmethod
    def record(self, commands: Sequence[Command]) -> Recording: ...

    @abstractmethod
    def wait(self) -> None:
        """Return once everything that has been launched is done."""

    def upload(self, array: Array) -> Memory:
        """New memory that holds a copy of `array`, which is C-contiguous and not empty."""
        memory, staging = self.allocate(array.nbytes), self.allocate_staging(array.nbytes)
        assert staging.host is not None
        staging.host[:] = array.reshape(-1).view("uint8")
        self._copy(staging, memory)
        return memory

    def download(self, memory: Memory) -> Array:
        """A copy of the bytes in `memory`."""
        staging = self.allocate_staging(memory.nbytes)
        self._copy(memory, staging)
        self.wait()
        assert staging.host is not None
        return staging.host.copy()

    def _copy(self, source: Memory, target: Memory) -> None:
        self.record([Copy(Span(0, 0, source.nbytes), Span(1, 0, source.nbytes))]).launch([source, target])
