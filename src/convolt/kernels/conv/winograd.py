"""Winograd's minimal filtering F(m, 3): `m` outputs of a 3-tap window from `m + 2` products.

The window and the outputs are read as polynomials and evaluated at `m + 2` points: zero, infinity, and pairs `p, -p`.
A pair shares its even and its odd terms, which nearly halves the work of the transforms. In two dimensions each
transform is applied to the rows and then to the columns.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

from convolt.lang import Value, fma
from convolt.scalar.dtypes import Array


@dataclass(frozen=True)
class Winograd:
    pairs: tuple[float, ...]  # the positive points; those near 1, and powers of two, round least

    @property
    def outputs(self) -> int:
        return 2 * len(self.pairs)

    @property
    def inputs(self) -> int:
        return self.outputs + 2

    @property
    def weights_matrix(self) -> Array:
        """From 3 taps to `inputs`. Interpolation's divisions are all folded in here."""
        points = [0, *(sign * p for p in self.pairs for sign in (1, -1))]
        rows = [np.array([1, p, p * p]) / np.prod([p - q for q in points if q != p]) for p in points]
        return np.array([*rows, [0, 0, 1]])

    def transform_input(self, x: Sequence[Value]) -> list[Value]:
        """A point's row has the coefficients of the polynomial that vanishes at all the other finite points."""
        squares = [p * p for p in self.pairs]
        result = [_combine(polyfromroots(squares), x[0::2])]
        for p in self.pairs:
            others = polyfromroots([square for square in squares if square != p * p])
            even, odd = _combine(others, x[2::2]), _combine(others, x[1::2])
            result += [_combine([p, 1], [odd, even]), _combine([-p, 1], [odd, even])]
        return [*result, _combine(polyfromroots(squares), x[1::2])]

    def transform_output(self, y: Sequence[Value]) -> list[Value]:
        """Output `j` is the sum of each point's product times the point to the power `j`."""
        pairs = list(zip(y[1:-1:2], y[2:-1:2], strict=True))
        terms = [a + b for a, b in pairs], [a - b for a, b in pairs]
        result = [_combine([p**j for p in self.pairs], terms[j % 2]) for j in range(self.outputs)]
        return [result[0] + y[0], *result[1:-1], result[-1] + y[-1]]


F2, F4, F6 = Winograd((1.0,)), Winograd((1.0, 2.0)), Winograd((1.0, 2.0, 0.5))


def transform_weights(weights: Array, down: Winograd, right: Winograd) -> Array:
    """Along the last two axes."""
    matrix = np.kron(down.weights_matrix, right.weights_matrix)
    return np.asarray(weights.reshape(-1, 9) @ matrix.T, np.float32).reshape(*weights.shape[:-2], down.inputs, -1)


def _combine(coefficients: Iterable[float], values: Sequence[Value]) -> Value:
    """The sum of products, starting from a term that needs no multiplication if there is one."""
    (scale, first), *rest = sorted(zip(map(float, coefficients), values, strict=False), key=lambda term: term[0] != 1)
    total = first if scale == 1 else first * scale
    for scale, value in rest:
        total = total + value if scale == 1 else total - value if scale == -1 else fma(value, scale, total)
    return total
