"""The lists of sizes that Reshape, Crop and Interp may compute from their inputs' shapes, such as `-1,*(0w,2),1c`."""

import math
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from convolt.errors import ModelError
from convolt.formats.ncnn.layers.blobs import extent
from convolt.graph.core import Tensor
from convolt.scalar import index
from convolt.scalar.index import Index, Int

Number: TypeAlias = Int | np.float32

_SIZE = re.compile(r"\d[whdcn]")
_LITERAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_LONGEST = 1000  # characters


def _quotient(a: Int, b: Int) -> Int:
    return a // b if isinstance(a, Index) or isinstance(b, Index) else math.trunc(a / b)


def _whole(rounding: Callable[[Any], Any]) -> Callable[[Any], int]:
    return lambda x: int(rounding(x))


#: What whole numbers give. These keep an open size open; any other function needs its value.
_ON_INTEGERS: dict[str, Callable[..., Int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": _quotient,
    "max": index.maximum,
    "min": index.minimum,
    "neg": operator.neg,
    "abs": lambda x: index.maximum(x, -x),
    "sign": lambda x: (x > 0) - (x < 0),
    "square": lambda x: x * x,
    **dict.fromkeys(("trunc", "ceil", "floor", "round"), lambda x: x),
}
_UNARY: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("abs", "sign", "square", "sqrt", "reciprocal", "exp", "log", "log10")},
    **{a + name + h: getattr(np, a + name + h) for name in ("sin", "cos", "tan") for a in ("", "a") for h in ("", "h")},
    **{name: _whole(getattr(np, name)) for name in ("trunc", "ceil", "floor")},
    "round": lambda x: int(x + math.copysign(0.5, x)),
    "neg": np.negative,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": lambda x: np.float32(math.erf(x)),
}
_BINARY: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "//": lambda a, b: np.floor(a / b),
    "max": np.maximum,
    "min": np.minimum,
    **{name: getattr(np, name) for name in ("atan2", "fmod", "pow", "remainder", "logaddexp")},
    "and": lambda a, b: int(a) & int(b),
    "or": lambda a, b: int(a) | int(b),
    "xor": lambda a, b: int(a) ^ int(b),
    "lshift": lambda a, b: int(a) << min(int(b), 64),
    "rshift": lambda a, b: int(a) >> int(b),
}


class Expression:
    """Functions come before their operands, so brackets and commas only separate. Fractions are fp32."""

    def __init__(self, text: str = "") -> None:
        if len(text) > _LONGEST:
            raise ModelError(f"an expression may have at most {_LONGEST} characters")
        self._tokens, depth = re.findall(r"[^(),\s]+", text), 0
        for token in reversed(self._tokens):
            if not (operands := _operands(token)) and not (_SIZE.fullmatch(token) or _LITERAL.fullmatch(token)):
                raise ModelError(f'"{token}" in the expression "{text}" is not supported')
            if depth < operands:
                raise ModelError(f'"{token}" in the expression "{text}" lacks an operand')
            depth += 1 - operands

    def __bool__(self) -> bool:
        return bool(self._tokens)

    def __call__(self, blobs: Sequence[Tensor]) -> list[Int]:
        stack: list[Number] = []
        for token in reversed(self._tokens):
            operands = [stack.pop() for _ in range(_operands(token))]
            stack.append(_apply(token, operands) if operands else _leaf(token, blobs))
            if isinstance(stack[-1], int) and stack[-1].bit_length() > 32:
                raise ModelError(f'"{token}" in an expression gives a number of more than 32 bits')
        return [int(each) if isinstance(each, np.floating) else each for each in reversed(stack)]


def _operands(token: str) -> int:
    return 2 if token in _BINARY else 1 if token in _UNARY else 0


def _leaf(token: str, blobs: Sequence[Tensor]) -> Number:
    if _SIZE.fullmatch(token):
        blob = blobs[int(token[0])]
        return (*extent(blob), blob.shape[0])["whdcn".index(token[1])]
    return int(float(token)) if float(token).is_integer() else np.float32(token)


def _apply(token: str, operands: Sequence[Number]) -> Number:
    if token in _ON_INTEGERS and not any(isinstance(each, np.floating) for each in operands):
        return _ON_INTEGERS[token](*operands)
    with np.errstate(all="raise"):
        result: Number = (_UNARY | _BINARY)[token](*(np.float32(float(each)) for each in operands))
    return result
