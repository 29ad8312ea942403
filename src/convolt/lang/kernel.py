"""The tracer that a kernel function receives.

Python's own `for` unrolls and its `if` specialises. `Kernel` adds what must happen on the device: the identity of a
thread, real loops and branches, shared memory, barriers and the matrix unit.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import numpy as np

from convolt.lang import ir
from convolt.lang.buffer import Buffer, at_lane, lane_count, lanes, truth
from convolt.lang.builder import Builder
from convolt.lang.matrix import MatrixUnit, Role
from convolt.lang.texture import Texture
from convolt.lang.value import Value, Variable, concatenate, constant, select
from convolt.scalar.dtypes import LARGEST_HALF, DType
from convolt.scalar.functions import FUNCTIONS
from convolt.scalar.index import UNBOUNDED, Index, Int, Shape, equal, position, product, symbol, unravel


def parameter(number: int) -> Int:
    """A size that is given at launch."""
    return symbol(f"size{number}", low=1)


def parameter_values(values: Sequence[Int]) -> dict[str, Int]:
    """The substitution that gives the parameters their `values`."""
    return {f"size{number}": value for number, value in enumerate(values)}


class Kernel:
    def __init__(
        self, threads: int = 1, parameters: int = 0, matrix_unit: MatrixUnit | None = None, is_on_cpu: bool = False
    ) -> None:
        """Start a kernel with `threads` threads in each workgroup; on a CPU that is always one."""
        self.threads, self.matrix_unit = threads, matrix_unit
        self.occupancy = 1
        self.builder = Builder(is_on_cpu)
        self._parameters, self._buffers = parameters, 0
        self._numbers = itertools.count()
        self._previews: dict[int, int] = {}
        self._peaks: dict[int, Variable] = {}
        for number in range(parameters):
            self.builder.bind(f"size{number}", self.builder.pure(ir.Parameter(ir.INDEX, number)))
        #: This thread's number in its workgroup.
        self.thread: Int
        if matrix_unit:
            subgroup = self._identifier(ir.Builtin.SUBGROUP, threads // matrix_unit.threads)
            member = self._identifier(ir.Builtin.SUBGROUP_THREAD, matrix_unit.threads)
            self.thread = subgroup * matrix_unit.threads + member
        else:
            self.thread = self._identifier(ir.Builtin.THREAD, threads)

    def finish(self, name: str) -> ir.Function:
        for slot, peak in self._peaks.items():
            with self.when(peak.value > LARGEST_HALF):
                self.buffer(slot, DType.U32)[0] = self.constant(1, DType.U32)
        shape = self._buffers, self._parameters, self.threads, self.occupancy, self.matrix_unit
        function = ir.Function(name, *shape, self.builder.body, tuple(self._previews.items()))
        return ir.without_dead_code(function)

    def workgroup(self, grid: Sequence[Int]) -> Shape:
        """This workgroup's place in `grid`. The kernel must be launched with as many workgroups as the grid has."""
        return self.unravel(self._identifier(ir.Builtin.WORKGROUP, product(grid)), grid)

    def unravel(self, number: Int, shape: Sequence[Int]) -> Shape:
        """The index of element `number`, which must exist. Each part gets a name, which keeps addresses short."""
        place = unravel(number, shape)
        return tuple(self._named(self.builder.index(i), size) for i, size in zip(place, shape, strict=True))

    def let(self, index: Int, low: int = -UNBOUNDED) -> Int:
        """`index` under a name of its own, which keeps the expressions short that are built on it."""
        name = f"v{next(self._numbers)}"
        self.builder.bind(name, self.builder.index(index))
        return symbol(name, low)

    # Memory

    def buffer(self, slot: int, dtype: DType, is_constant: bool = False) -> Buffer:
        """The buffer that the launch binds at `slot`."""
        self._buffers = max(self._buffers, slot + 1)
        return Buffer(self.builder, ir.Argument(slot), dtype, is_constant)

    def preview(self, slot: int, nbytes: Int) -> None:
        """A hint that a buffer is wanted whole. Where a kernel starts before the last has ended, it is fetched then."""
        if isinstance(nbytes, int):
            self._buffers, self._previews[slot] = max(self._buffers, slot + 1), nbytes

    def texture(self, slot: int, dtype: DType, width: int) -> Buffer:
        """The image that the launch binds at `slot`, `width` texels across, behind the interface of a buffer."""
        return Texture(self.builder, self.buffer(slot, dtype).memory, dtype, width=width)

    def shared(self, dtype: DType, length: int) -> Buffer:
        """Memory of the workgroup: shared memory on a GPU, the thread's scratch on a CPU."""
        return Buffer(self.builder, ir.Shared(length * dtype.size), dtype)

    def watch(self, slot: int, value: Value, where: Int = 1) -> None:
        """If any lane is too large for fp16, set the word at `slot` to 1. Until the end, a register holds the peak."""
        if slot not in self._peaks:
            with self.builder.outermost():
                self._peaks[slot] = Variable(self.constant(0))
        peak, where, fmax = self._peaks[slot], self.simplify(where), cast(Any, np.fmax)
        if lane_count(where) > 1:
            value, where = select(self.truth(where), value, 0), 1
        value, before = abs(value.astype(DType.F32)), peak.value
        raised = functools.reduce(fmax, (value[lane] for lane in range(len(value))), before)
        peak.value = raised if where == 1 else select(self.truth(where), raised, before)

    def barrier(self) -> None:
        if self.threads > 1:
            self.builder.emit(ir.Barrier())

    # Values

    def constant(self, number: float, dtype: DType = DType.F32, lanes: int = 1) -> Value:
        return constant(self.builder, number, dtype, lanes)

    def variable(self, initial: Value) -> Variable:
        return Variable(initial)

    def value(self, index: Int) -> Value:
        """An index as an int32 value; a vector if it depends on the lane."""
        each = [self.builder.index(at_lane(index, lane)) for lane in range(lane_count(index))]
        return concatenate([Value(self.builder, op).astype(DType.I32) for op in each])

    def index(self, value: Value, size: Int) -> Int:
        """The converse of `value`, clamped to `range(size)` so that no data can lead an access astray."""
        last = self.value(size - 1).astype(value.dtype.widened)
        value = FUNCTIONS["clamp"](value, 0, last).astype(DType.I32)
        each = (self._named(value[lane].astype(DType.INDEX).op, size) for lane in range(len(value)))
        return sum(i * equal(lanes(len(value)), lane) for lane, i in enumerate(each))

    def truth(self, condition: Int) -> Value:
        """A condition as a boolean value; a vector if it depends on the lane."""
        return truth(self.builder, condition, lane_count(condition))

    def simplify(self, condition: Int) -> Int:
        """`condition` without what the enclosing loops and branches imply; 1 if they imply all of it."""
        return self.builder.simplify(condition)

    # Control

    def loop(self, count: Int) -> Iterator[Int]:
        """`for i in k.loop(n)` is `range(n)` on the device. Its body is traced once."""
        if isinstance(count, int) and count <= 1:
            yield from range(count)
            return
        loop = ir.Loop(ir.Counter(ir.INDEX), self.builder.index(count))
        with self.builder.scope(loop.body, counter=loop.counter):
            yield self._named(loop.counter, count)
        self.builder.emit(loop)

    def loops(self, *counts: Int, unroll: bool = False) -> Iterator[Shape]:
        """Nested loops, the first outermost. To `unroll` them, the counts must be numbers."""
        if not counts:
            yield ()
            return
        for i in range(cast(int, counts[0])) if unroll else self.loop(counts[0]):
            for rest in self.loops(*counts[1:], unroll=unroll):
                yield (i, *rest)

    @contextmanager
    def when(self, condition: Int | Value) -> Iterator[None]:
        """`with k.when(c)` is `if c` on the device."""
        given = 1 if isinstance(condition, Value) else self.simplify(condition)
        branch = ir.Branch(condition.op if isinstance(condition, Value) else self.builder.condition(given))
        with self.builder.scope(branch.then, given):
            yield
        if given != 0:
            self.builder.emit(branch)

    def cases(self, condition: Int) -> Iterator[bool]:
        """`for holds in k.cases(c)` is `if c ... else ...` on the device: its body is traced for each side.

        With one body for both, it makes a fast copy from which the bounds checks that `c` implies are gone.
        """
        condition = self.simplify(condition)
        if not isinstance(condition, Index):
            yield bool(condition)
            return
        branch = ir.Branch(self.builder.condition(condition))
        with self.builder.scope(branch.then, condition):
            yield True
        with self.builder.scope(branch.otherwise):
            yield False
        self.builder.emit(branch)

    # The matrix unit. Every thread of a subgroup must reach these together.

    def load_fragment(self, role: Role, shared: Buffer, start: Int, pitch: int) -> Value:
        """The factor whose rows lie `pitch` elements apart from `start` on, which is the same across the subgroup."""
        load = ir.LoadFragment(self._fragment_type(role), shared.address(start), pitch)
        return Value(self.builder, self.builder.emit(load))

    def zero_sums(self) -> Value:
        return Value(self.builder, self.builder.pure(ir.Constant(self._fragment_type(Role.SUMS), 0.0)))

    def multiply_fragments(self, a: Value, b: Value, sums: Value) -> Value:
        """`sums + a @ b.T`."""
        assert [each.op.type for each in (a, b, sums)] == [self._fragment_type(role) for role in Role]
        return Value(self.builder, self.builder.emit(ir.MultiplyFragments(sums.op.type, a.op, b.op, sums.op)))

    def _fragment_type(self, role: Role) -> ir.Type:
        assert self.matrix_unit, "this kernel was started without a matrix unit"
        return ir.Type(self.matrix_unit.dtype(role), self.matrix_unit.layout(role).elements, role)

    def _identifier(self, builtin: ir.Builtin, count: Int) -> Int:
        return self._named(self.builder.pure(ir.Identifier(ir.INDEX, builtin)), count)

    def _named(self, op: ir.Result, count: Int) -> Int:
        """A new symbol for `op`, which is known to lie in `range(count)`."""
        name = f"v{next(self._numbers)}"
        self.builder.bind(name, op)
        index = position(name, count)
        self.builder.assume(index < count)
        return index
