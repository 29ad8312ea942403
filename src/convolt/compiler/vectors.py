"""Rules that GPUs and CPUs share, for kernels in which a thread works on its own tile of vectors."""

import math

from convolt.kernels.access import contiguous_axis, distance
from convolt.kernels.conv.problem import ConvProblem
from convolt.kernels.depthwise import DepthwiseConv
from convolt.kernels.formula import Sink, Source
from convolt.kernels.layout import CHANNELS, is_image
from convolt.kernels.reduce import ReduceProblem, ReduceTiling
from convolt.kernels.traversal import Traversal
from convolt.lang.texture import TEXEL
from convolt.scalar.dtypes import DType
from convolt.scalar.index import alignment, bounds, ceil_div

_MAX_UNROLLED_TAPS = 32  # along a row
_MAX_STEP = 4  # of a stride or a dilation; past it, the taps of neighbouring outputs hardly meet
_MAX_PIXELS = 320  # that one pass loads, all unrolled


def vector_tile(out: Sink, width: int) -> tuple[int, ...]:
    """One vector along the output's contiguous axis."""
    axes = out.operand.layout.axes(len(out.shape))
    return tuple(width if axis == axes[-1] else 1 for axis in range(len(axes)))


def reduce_tiling(problem: ReduceProblem, width: int) -> ReduceTiling:
    """For one thread to a row: vectors of up to `width` along the contiguous axis, and axes in the order of memory."""
    x, rank = problem.stages[0].x, len(problem.shape)
    along = contiguous_axis(x)
    if along is not None:
        size = problem.shape[along]
        width = min(width, 1 << bounds(size)[1].bit_length() - 1)
        if along in problem.axes and bounds(size)[1] < 4 * width:  # a short row would be mostly overhang
            width = math.gcd(width, alignment(size))
    tile = tuple(width if axis == along else 1 for axis in range(rank))
    distances = [distance(x, axis, tile[axis]) * (problem.shape[axis] != tile[axis]) for axis in range(rank)]
    return ReduceTiling(tile, tuple(sorted(range(rank), key=lambda axis: -(distances[axis] or math.inf))))


def channel_lanes(problem: ConvProblem, most: int) -> int:
    """How many channels a depthwise kernel can take as one vector; 1 if its vectors should lie along the rows."""
    out = problem.out.operand
    if is_image(out.layout):
        return TEXEL
    if contiguous_axis(problem.out) != CHANNELS or problem.outputs > 1:
        return 1
    shape = out.layout.padded(out.shape) if out.shape == problem.out.shape else problem.out.shape
    return math.gcd(most, alignment(shape[CHANNELS]))


def depthwise_kernel(
    problem: ConvProblem,
    weights: Source,
    sums: DType,
    tile: tuple[int, int, int],
    threads: int,
    turns: int,
    registers: int,
) -> DepthwiseConv:
    """`tile` is (rows, columns, channels). The window is unrolled as far as its weights fit into `registers`."""
    (rows, columns, channels), (_, down, right) = tile, problem.windows
    shares_columns = (
        registers > 0 and right.size <= _MAX_UNROLLED_TAPS and max(right.dilation, right.stride) <= _MAX_STEP
    )
    shares_rows = shares_columns and down.size * right.size * channels <= registers and down.dilation == 1
    while True:
        traversal = Traversal((1, channels, *(1, rows, columns)[5 - len(problem.out.shape) :]), threads, turns)
        kernel = DepthwiseConv(problem, weights, sums, traversal, (shares_rows, shares_columns))
        if rows == 1 or kernel.walks[1].length * kernel.walks[2].length <= _MAX_PIXELS:
            return kernel
        rows //= 2


def even_share(total: int, most: int) -> int:
    """The size of the fewest equal parts, of at most `most`, that cover `total`."""
    return ceil_div(total, ceil_div(total, most))
