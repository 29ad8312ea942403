"""Chooses the register tile of a product on a CPU, by an estimate of its cycles."""

import math
from collections.abc import Iterator
from functools import partial

from convolt.backends.device import Processor
from convolt.compiler.rules import Arithmetic
from convolt.compiler.traits import holds
from convolt.kernels.conv.problem import ConvProblem
from convolt.kernels.conv.register_tile import RegisterTile
from convolt.scalar.dtypes import DType
from convolt.scalar.index import ceil_div, round_up

_MOST_PIXELS, _MOST_VECTORS = 12, 8
_LATENCY = 8  # products that must be under way to keep the units busy
_WEIGHTS_WAIT = 3  # products that take as long as a vector of weights from the level 2 cache


def register_tile(
    processor: Processor, problem: ConvProblem, arithmetic: Arithmetic, pixels: int, is_plain: bool = False
) -> RegisterTile:
    """The fastest for a row of `pixels`. A plain one has whole vectors, with an output channel in each lane."""
    tiles = _tiles(processor, problem, *_inputs(processor, arithmetic))
    allowed = (tile for tile in tiles if not is_plain or (tile.span, tile.width) == (1, processor.lanes))
    return min(allowed, key=partial(_duration, problem, pixels))


def _inputs(processor: Processor, arithmetic: Arithmetic) -> tuple[DType, int]:
    """The narrowest type that the processor multiplies, and what must be added for the inputs to fit it."""
    if arithmetic.byte_range and (dtype := processor.byte_inputs):
        return dtype, 0 if holds(dtype, *arithmetic.byte_range) else int(dtype.limits[0]) - arithmetic.byte_range[0]
    return DType.I16 if arithmetic.factors is DType.I16 else arithmetic.sums.widened, 0


def _tiles(processor: Processor, problem: ConvProblem, dtype: DType, shift: int) -> Iterator[RegisterTile]:
    """Half vectors come first where they hold all the outputs, since many cores take them twice as fast."""
    lanes, spare = processor.lanes, 2 if dtype is DType.I16 else 1  # for an input, and for int16's products
    for span in (1 << n for n in range(lanes.bit_length())):
        terms = ceil_div(problem.inputs, span * 4 // dtype.size)
        steps = min(range(min(terms, 8), min(terms, 4) - 1, -1), key=partial(round_up, terms))
        halves = [(1, lanes // 2)] if lanes // 2 >= max(problem.outputs * span, 4) else []
        for vectors, width in halves + [(n, lanes) for n in range(1, _MOST_VECTORS + 1)]:
            most = min((processor.registers - vectors - spare) // vectors, _MOST_PIXELS)
            yield from (RegisterTile(dtype, n, vectors, width, steps, span, shift) for n in range(1, most + 1))


def _duration(problem: ConvProblem, pixels: int, tile: RegisterTile) -> float:
    """In vector products, with all padding."""
    sums, loads, (depth, channels) = tile.pixels * tile.vectors, tile.pixels + tile.vectors, tile.shape
    step = max(sums, loads, _WEIGHTS_WAIT * tile.vectors, _LATENCY) + loads / 8
    steps = math.prod(problem.taps) * ceil_div(problem.inputs, depth) * tile.steps
    adding_up = 3 * tile.pixels * (tile.vectors + tile.span.bit_length()) if tile.span > 1 else 0
    return ceil_div(pixels, tile.pixels) * ceil_div(problem.outputs, channels) * (steps * step + adding_up)
