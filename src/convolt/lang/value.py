"""Numbers and vectors inside a kernel. They answer to Python's operators and to NumPy's ufuncs."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from convolt.lang import ir, transcendental
from convolt.lang.builder import Builder
from convolt.lang.ir import Primitive
from convolt.lang.matrix import Role
from convolt.scalar.dtypes import DType

Operand: TypeAlias = "Value | float"

_COMPARISONS = (Primitive.LESS, Primitive.LESS_EQUAL, Primitive.EQUAL, Primitive.NOT_EQUAL)


def _operator(primitive: Primitive, reflected: bool = False) -> Callable[[Value, Operand], Value]:
    def method(self: Value, other: Operand) -> Value:
        return _compute(primitive, other, self) if reflected else _compute(primitive, self, other)

    return method


class Value:
    """A scalar or a vector. Scalars broadcast, and arithmetic widens fp16 to fp32 and small integers to int32."""

    def __init__(self, builder: Builder, op: ir.Result) -> None:
        self.builder, self.op = builder, op

    @property
    def dtype(self) -> DType:
        return self.op.type.dtype

    def __len__(self) -> int:
        return self.op.type.lanes

    def __bool__(self) -> bool:
        raise TypeError("a kernel's value is not known while tracing; use np.where or Kernel.when")

    def __getitem__(self, lanes: int | slice) -> Value:
        chosen = range(len(self))[lanes]
        return shuffle([(self, lane) for lane in (chosen if isinstance(chosen, range) else [chosen])])

    __add__, __radd__ = _operator(Primitive.ADD), _operator(Primitive.ADD, reflected=True)
    __sub__, __rsub__ = _operator(Primitive.SUBTRACT), _operator(Primitive.SUBTRACT, reflected=True)
    __mul__, __rmul__ = _operator(Primitive.MULTIPLY), _operator(Primitive.MULTIPLY, reflected=True)
    __truediv__, __rtruediv__ = _operator(Primitive.DIVIDE), _operator(Primitive.DIVIDE, reflected=True)
    __lt__, __gt__ = _operator(Primitive.LESS), _operator(Primitive.LESS, reflected=True)
    __le__, __ge__ = _operator(Primitive.LESS_EQUAL), _operator(Primitive.LESS_EQUAL, reflected=True)
    __eq__, __ne__ = _operator(Primitive.EQUAL), _operator(Primitive.NOT_EQUAL)  # type: ignore[assignment]
    __and__, __or__, __xor__ = _operator(Primitive.AND), _operator(Primitive.OR), _operator(Primitive.XOR)
    __lshift__, __rshift__ = _operator(Primitive.SHIFT_LEFT), _operator(Primitive.SHIFT_RIGHT)

    def __neg__(self) -> Value:
        return _compute(Primitive.NEGATE, self)

    def __abs__(self) -> Value:
        return _compute(Primitive.ABSOLUTE, self) if self.dtype.is_float else select(self < 0, -self, self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Operand, **options: object) -> Any:
        if method != "__call__" or options or ufunc not in _UFUNCS:
            return NotImplemented
        how = _UFUNCS[ufunc]
        return _compute(how, *operands) if isinstance(how, Primitive) else how(*operands)

    def __array_function__(self, function: object, types: object, operands: Sequence[Any], options: object) -> Any:
        return select(*operands) if function is np.where else NotImplemented

    def astype(self, dtype: DType) -> Value:
        """Convert as NumPy does; a float must be within the range of the integer type that it becomes."""
        if dtype is self.dtype:
            return self
        if dtype is DType.BOOL:
            return self != 0
        if self.dtype is DType.BOOL:
            return select(self, constant(self.builder, 1, dtype.widened), 0).astype(dtype)
        if self.dtype is DType.BF16:
            return (self.view(DType.U16).astype(DType.U32) << 16).view(DType.F32).astype(dtype)
        if dtype is DType.BF16:
            x = self.astype(DType.F32)
            bits = x.view(DType.U32)
            return select(x == x, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16, 0x7FC0).astype(DType.U16).view(dtype)
        value = self
        for step in (self.dtype.widened, dtype.widened, dtype):
            if step is not value.dtype:
                value = value._derive(ir.Compute(ir.Type(step, len(self)), Primitive.CONVERT, (value.op,)))
        return value

    def view(self, dtype: DType) -> Value:
        """The same bits as another type of the same size."""
        return self._derive(ir.Compute(ir.Type(dtype, len(self)), Primitive.BITCAST, (self.op,)))

    def broadcast(self, lanes: int) -> Value:
        if len(self) not in (1, lanes):
            raise ValueError(f"a vector of {len(self)} lanes meets one of {lanes}")
        return self if len(self) == lanes else shuffle([(self, 0)] * lanes)

    def fma(self, factor: Operand, addend: Operand) -> Value:
        return _compute(Primitive.FMA, self, factor, addend)

    def reduce(self, combine: Callable[[Value, Value], Value] = operator.add) -> Value:
        """The lanes, of which there must be a power of two, combined into one."""
        half = len(self) // 2
        return combine(self[:half], self[half:]).reduce(combine) if half else self

    def recast(self, role: Role | None) -> Value:
        """This thread's lanes as its fragment of a matrix; or, with no role, its fragment as a plain vector."""
        return self._derive(ir.Recast(ir.Type(self.dtype, len(self), role), self.op))

    def _derive(self, op: ir.Result) -> Value:
        return Value(self.builder, self.builder.pure(op))


class Variable:
    """A value that can change in a loop or a branch: `total.value += x`."""

    def __init__(self, initial: Value) -> None:
        self._builder = initial.builder
        self.op = self._builder.emit(ir.Variable(initial.op.type))
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(self._builder, self._builder.emit(ir.Read(self.op.type, self.op)))

    @value.setter
    def value(self, value: Value) -> None:
        if value.op.type != self.op.type:
            raise TypeError(f"a variable of {self.op.type} is assigned {value.op.type}")
        self._builder.emit(ir.Assign(self.op, value.op))


def constant(builder: Builder, number: float, dtype: DType, lanes: int = 1) -> Value:
    if dtype is DType.BF16:
        return constant(builder, int(np.array(number, dtype.numpy).view(np.uint16)), DType.U16, lanes).view(dtype)
    return Value(builder, builder.pure(ir.Constant(ir.Type(dtype, lanes), dtype.numpy.type(number).item())))


def fma(a: Operand, b: Operand, c: Value) -> Value:
    """`a * b + c`, in one instruction where the device has it. If `c` is fp16, so is the arithmetic."""
    if c.dtype is DType.F16:
        assert isinstance(a, Value) and isinstance(b, Value)
        operands = tuple(x.astype(DType.F16).broadcast(len(c)).op for x in (a, b, c))
        return c._derive(ir.Compute(c.op.type, Primitive.FMA, operands))
    return _compute(Primitive.FMA, a, b, c) if c.dtype.is_float else _compute(Primitive.MULTIPLY, a, b) + c


def dot(a: Value, b: Value, c: Value) -> Value:
    """`c + a[0::2] * b[0::2] + a[1::2] * b[1::2]`, of int16s; or likewise in fours, of bytes and int8s."""
    return c._derive(ir.Compute(c.op.type, Primitive.DOT, (a.op, b.op, c.op)))


def select(condition: Value, a: Operand, b: Operand) -> Value:
    """`np.where`."""
    lanes = max(len(each) for each in (condition, a, b) if isinstance(each, Value))
    x, y = (each.broadcast(lanes).op for each in _unify(condition.builder, [a, b]))
    return condition._derive(ir.Compute(x.type, Primitive.SELECT, (condition.broadcast(lanes).op, x, y)))


def concatenate(parts: Sequence[Value]) -> Value:
    return shuffle([(part, lane) for part in parts for lane in range(len(part))])


def shuffle(sources: Sequence[tuple[Value, int]]) -> Value:
    """A vector gathered from (value, lane) pairs. It looks through earlier shuffles where that leaves fewer sources."""
    first, direct = sources[0][0], tuple((value.op, lane) for value, lane in sources)
    through = tuple(op.sources[lane] if isinstance(op, ir.Shuffle) else (op, lane) for op, lane in direct)
    origins = min(through, direct, key=lambda pairs: len({op for op, _ in pairs}))
    op = origins[0][0]
    if origins == tuple((op, lane) for lane in range(op.type.lanes)):
        return Value(first.builder, op)
    if isinstance(op, ir.Constant) and all(origin is op for origin, _ in origins):
        return constant(first.builder, op.value, first.dtype, len(origins))
    return first._derive(ir.Shuffle(ir.Type(first.dtype, len(origins)), origins))


def _unify(builder: Builder, operands: Sequence[Operand]) -> list[Value]:
    """The operands in one type and width. Python's numbers adapt to the values that they meet."""
    values = [each for each in operands if isinstance(each, Value)]
    dtypes = {value.dtype.widened for value in values} or {DType.F32}
    if DType.F32 in dtypes or any(isinstance(each, float | np.floating) for each in operands):
        dtypes = {DType.F32}
    if len(dtypes) > 1:
        raise TypeError(f"arithmetic mixes {dtypes}; convert one side with astype")
    dtype, lanes = dtypes.pop(), max(map(len, values), default=1)
    return [
        each.astype(dtype).broadcast(lanes) if isinstance(each, Value) else constant(builder, each, dtype, lanes)
        for each in operands
    ]


def _compute(primitive: Primitive, *operands: Operand) -> Value:
    values = _unify(next(each.builder for each in operands if isinstance(each, Value)), operands)
    if primitive is Primitive.DIVIDE:
        values = [value.astype(DType.F32) for value in values]
        if isinstance(divisor := values[1].op, ir.Constant) and divisor.value == 0:  # Mesa makes that undefined
            return values[0] * float(np.copysign(np.inf, divisor.value))
    result = ir.Type(DType.BOOL if primitive in _COMPARISONS else values[0].dtype, len(values[0]))
    return values[0]._derive(ir.Compute(result, primitive, tuple(value.op for value in values)))


def _extremum(largest: bool) -> Callable[[Operand, Operand], Value]:
    def choose(a: Operand, b: Operand) -> Value:
        beaten = _compute(Primitive.LESS, *((a, b) if largest else (b, a)))
        if isinstance(b, Value) and b.dtype.is_float and not isinstance(b.op, ir.Constant):
            beaten |= b != b  # a NaN on either side wins, as in NumPy
        return select(beaten, b, a)

    return choose


def _divide(a: Value, b: Operand, primitive: Primitive) -> Value:
    """The quotient or the remainder of two integers' magnitudes; zero if `b` is, on which a CPU would trap."""
    a, b = _unify(a.builder, [a, b])
    result = a._derive(ir.Compute(a.op.type, primitive, (abs(a).op, select(b == 0, 1, abs(b)).op)))
    return select(b == 0, 0, result)


def _fmod(a: Value, b: Operand) -> Value:
    rest = _divide(a, b, Primitive.REMAINDER)
    return select(a < 0, -rest, rest)


def _floor_divide(a: Value, b: Value) -> Value:
    whole = _divide(a, b, Primitive.DIVIDE)
    return select((a < 0) ^ (b < 0), select(_fmod(a, b) == 0, -whole, -whole - 1), whole)


_UFUNCS: dict[np.ufunc, Primitive | Callable[..., Value]] = {
    np.add: Primitive.ADD,
    np.subtract: Primitive.SUBTRACT,
    np.multiply: Primitive.MULTIPLY,
    np.divide: Primitive.DIVIDE,
    np.negative: Primitive.NEGATE,
    np.fmax: Primitive.FMAX,
    np.sqrt: Primitive.SQRT,
    np.floor: Primitive.FLOOR,
    np.rint: Primitive.ROUND,
    np.less: Primitive.LESS,
    np.less_equal: Primitive.LESS_EQUAL,
    np.equal: Primitive.EQUAL,
    np.not_equal: Primitive.NOT_EQUAL,
    np.bitwise_and: Primitive.AND,
    np.bitwise_or: Primitive.OR,
    np.bitwise_xor: Primitive.XOR,
    np.left_shift: Primitive.SHIFT_LEFT,
    np.right_shift: Primitive.SHIFT_RIGHT,
    np.fmod: _fmod,  # of integers
    np.floor_divide: _floor_divide,  # likewise
    np.greater: lambda a, b: _compute(Primitive.LESS, b, a),
    np.greater_equal: lambda a, b: _compute(Primitive.LESS_EQUAL, b, a),
    np.exp2: lambda x: transcendental.exp2(x) if x.builder.is_on_cpu else _compute(Primitive.EXP2, x),
    np.reciprocal: lambda x: 1 / x if x.builder.is_on_cpu else _compute(Primitive.RECIPROCAL, x),
    np.exp: transcendental.exp,
    np.expm1: transcendental.expm1,
    np.log: transcendental.log,
    np.tanh: transcendental.tanh,
    np.sin: transcendental.sin,
    np.cos: transcendental.cos,
    np.arctan: transcendental.arctan,
    np.absolute: abs,
    np.minimum: _extremum(largest=False),
    np.maximum: _extremum(largest=True),
}
