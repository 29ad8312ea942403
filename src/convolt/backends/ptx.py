"""NVIDIA's `mma.sync` and `ldmatrix` as inline assembly, which CUDA and NVIDIA's OpenCL both take."""

from dataclasses import dataclass

from convolt.lang import FragmentLayout, MatrixUnit, Role
from convolt.scalar.dtypes import DType

#: Compute capabilities.
TURING, AMPERE, HOPPER = (7, 5), (8, 0), (9, 0)

_THREAD_STEPS = ((0, 2), (0, 4), (1, 0), (2, 0), (4, 0))
_ROWS_FIRST = FragmentLayout(_THREAD_STEPS, ((0, 1), (8, 0), (0, 8)))
_COLUMNS_FIRST = FragmentLayout(_THREAD_STEPS, ((0, 1), (0, 8), (8, 0)))
TYPE_NAMES = {DType.F16: "f16", DType.BF16: "bf16"}


@dataclass(frozen=True)
class Assembly:
    """`text` calls its operands `$0`, `$1` and so on, the outputs first. A constraint is one letter for each."""

    text: str
    outputs: str
    inputs: str


def matrix_units(capability: tuple[int, int]) -> tuple[MatrixUnit, ...]:
    """Two instructions side by side make one unit, so that a fragment is 16 bytes in every thread."""
    types = [DType.F16] * (capability >= TURING) + [DType.BF16] * (capability >= AMPERE)
    return tuple(MatrixUnit(16, 16, 16, _ROWS_FIRST, _COLUMNS_FIRST, _ROWS_FIRST, dtype) for dtype in types)


def registers(first: int, count: int) -> str:
    return "{" + ", ".join(f"${first + i}" for i in range(count)) + "}"


def multiply_fragments(unit: MatrixUnit, capability: tuple[int, int]) -> Assembly:
    """From the words of `a`, those of `b`, and the sums, to the new sums. Turing has only half the depth."""
    name, words = TYPE_NAMES[unit.factors], 2 if capability >= AMPERE else 1
    lines = [
        f"mma.sync.aligned.m16n8k{8 * words}.row.col.f32.{name}.{name}.f32 {registers(4 * half, 4)}, "
        f"{registers(8 + 2 * step, 2 * words)}, {registers(12 + 2 * half + step, words)}, "
        f"{registers(4 * half if step else 16 + 4 * half, 4)};"
        for half in range(2)
        for step in range(0, 2, words)
    ]
    return Assembly(" ".join(lines), "f" * 8, "r" * 8 + "f" * 8)


def load_fragment(unit: MatrixUnit, role: Role, pitch_bytes: int) -> Assembly:
    """From a shared address to a fragment. Each run of 8 threads gives the rows of one 8 x 8 block."""
    steps = [(1, 0), (2, 0), (4, 0), *unit.layout(role).element_steps[1:]]
    offsets = "".join(
        f"bfe.u32 bit, thread, {number}, 1; mad.lo.u32 place, bit, {down * pitch_bytes + 2 * right}, place; "
        for number, (down, right) in enumerate(steps)
    )
    setup = "{.reg .u32 thread, bit, place; mov.u32 thread, %laneid; mov.u32 place, 0; "
    load = f"add.u32 place, place, $4; ldmatrix.sync.aligned.m8n8.x4.shared.b16 {registers(0, 4)}, [place+$5];}}"
    return Assembly(setup + offsets + load, "r" * 4, "rn")
