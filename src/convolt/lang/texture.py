"""A texture behind the interface of a buffer, so that any kernel can run on either.

Four consecutive elements are one texel. Each 64 texels fill a square of 8 x 8, since texture caches hold squares.
"""

from dataclasses import dataclass

from convolt.lang import ir
from convolt.lang.buffer import Buffer, truth
from convolt.lang.value import Value, concatenate, constant, select
from convolt.scalar.dtypes import DType
from convolt.scalar.index import Int, ceil_div, equal, unravel

TEXEL = 4
_SQUARE = 8


def texture_size(elements: int, side: int) -> tuple[int, int]:
    """The width and the height of an image for `elements`, on a device whose images are at most `side` across."""
    squares = ceil_div(elements, TEXEL * _SQUARE**2)
    return min(squares * _SQUARE, side), ceil_div(squares * _SQUARE, side) * _SQUARE


@dataclass(frozen=True)
class Texture(Buffer):
    """Any element can be loaded, but a store starts at a texel and fills it, with zeros if need be."""

    width: int = 0

    def _load_run(self, start: Int, where: Int, count: int) -> Value:
        zero = constant(self.builder, 0, DType.F32, count)
        if where == 0:
            return zero
        value = concatenate([self._element(start + lane, where) for lane in range(count)])
        return value if where == 1 else select(truth(self.builder, where, 1), value, zero)

    def _store_run(self, start: Int, where: Int, value: Value) -> None:
        assert start % TEXEL == 0, "an image is written in whole texels"
        if spare := -len(value) % TEXEL:
            value = concatenate([value, constant(self.builder, 0, value.dtype, spare)])
        branch = ir.Branch(self.builder.condition(where))
        with self.builder.scope(branch.then):
            for first in range(0, len(value), TEXEL):
                colour = value[first : first + TEXEL].astype(DType.F32)
                self.builder.emit(ir.WriteTexel(self._image, *self._place((start + first) // TEXEL), colour.op))
        self.builder.emit(branch)

    def _element(self, index: Int, where: Int) -> Value:
        """A texel that is not wanted may not exist, so the first is read in its place."""
        read = ir.ReadTexel(ir.Type(DType.F32, TEXEL), self._image, *self._place(index // TEXEL, where))
        texel, lane = Value(self.builder, self.builder.pure(read)), index % TEXEL
        if isinstance(lane, int):
            return texel[lane]
        value = texel[0]
        for other in range(1, TEXEL):
            value = select(truth(self.builder, equal(lane, other), 1), texel[other], value)
        return value

    def _place(self, texel: Int, where: Int = 1) -> tuple[ir.Result, ir.Result]:
        band, square, row, column = unravel(texel, (0, self.width // _SQUARE, _SQUARE, _SQUARE))
        x, y = square * _SQUARE + column, band * _SQUARE + row
        return self.builder.index(x * where), self.builder.index(y * where)

    @property
    def _image(self) -> ir.Image:
        assert isinstance(self.memory, ir.Argument)
        return ir.Image(self.memory.slot, self.dtype)
