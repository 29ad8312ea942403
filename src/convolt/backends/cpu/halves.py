"""Between fp16 and fp32 by integer arithmetic, for an x86 without F16C. LLVM would call a library that is not there."""

from convolt.backends.llvm import Emitter
from convolt.lang import ir
from convolt.scalar.dtypes import DType

_DROPPED = 13  # bits of the mantissa
_REBIAS = 127 - 15
_INFINITY, _HALF_INFINITY = 0xFF << 23, 0x1F << 10


class HalfConverter:
    def __init__(self, emitter: Emitter, lanes: int) -> None:
        self._emitter, self._lanes = emitter, lanes
        self._half, self._short, self._float, self._word, self._truth = (
            emitter.type(ir.Type(dtype, lanes)) for dtype in (DType.F16, DType.U16, DType.F32, DType.U32, DType.BOOL)
        )

    def widen(self, half: str) -> str:
        """Shifted into place, it is too small by a power of two, whether it is normal or not."""
        op, value = self._op, self._emitter.value
        bits = value(f"zext {self._short} {value(f'bitcast {self._half} {half} to {self._short}')} to {self._word}")
        size = op("and", bits, 0x7FFF)
        moved = op("shl", size, _DROPPED)
        finite = self._as_floats("fmul", moved, 2.0**_REBIAS)
        result = self._select(op("icmp ult", size, _HALF_INFINITY), finite, op("or", moved, _INFINITY))
        return value(f"bitcast {self._word} {op('or', result, op('shl', op('xor', bits, size), 16))} to {self._float}")

    def narrow(self, single: str) -> str:
        """To nearest, ties to even. Adding a half rounds what is below 2**-14 to the steps of fp16's denormals."""
        op, value = self._op, self._emitter.value
        bits = value(f"bitcast {self._float} {single} to {self._word}")
        size = op("and", bits, 0x7FFFFFFF)
        is_odd = op("and", op("lshr", size, _DROPPED), 1)
        normal = op("lshr", op("add", op("add", size, is_odd), (1 << _DROPPED - 1) - 1 - (_REBIAS << 23)), _DROPPED)
        denormal = op("and", self._as_floats("fadd", size, 0.5), 0x7FF)
        result = self._select(op("icmp ult", size, _REBIAS + 1 << 23), denormal, normal)
        result = self._select(op("icmp ult", size, _REBIAS + 31 << 23), result, _HALF_INFINITY)
        result = self._select(op("icmp ule", size, _INFINITY), result, _HALF_INFINITY | 1 << 9)
        signed = op("or", result, op("lshr", op("xor", bits, size), 16))
        return value(f"bitcast {self._short} {value(f'trunc {self._word} {signed} to {self._short}')} to {self._half}")

    def _op(self, instruction: str, a: str, b: str | int) -> str:
        return self._emitter.value(f"{instruction} {self._word} {a}, {self._operand(b)}")

    def _select(self, condition: str, a: str, b: str | int) -> str:
        return self._emitter.value(
            f"select {self._truth} {condition}, {self._word} {a}, {self._word} {self._operand(b)}"
        )

    def _as_floats(self, instruction: str, bits: str, number: float) -> str:
        value, other = self._emitter.value, self._emitter.constant(ir.Type(DType.F32, self._lanes), number)
        result = value(f"{instruction} {self._float} {value(f'bitcast {self._word} {bits} to {self._float}')}, {other}")
        return value(f"bitcast {self._float} {result} to {self._word}")

    def _operand(self, x: str | int) -> str:
        return x if isinstance(x, str) else self._emitter.constant(ir.Type(DType.I32, self._lanes), x)
