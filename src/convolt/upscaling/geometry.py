"""What a picture-to-picture network does to sizes, worked out from its graph."""

import itertools
import math
from dataclasses import dataclass
from fractions import Fraction

from convolt.errors import ModelError
from convolt.formats.network import Network, UndecidedError
from convolt.graph.build import cast, placeholder
from convolt.graph.core import Graph, Tensor, describe, open_size, size_values
from convolt.graph.movement import transpose
from convolt.graph.primitives import Conv
from convolt.scalar.dtypes import DType
from convolt.scalar.index import Int, Shape, ceil_div, known, maximum, substitute, symbols

#: A side that every usual stride divides.
_ROUND_SIDE = 2**8 * 3**2 * 5
_USUAL_SIDE = 256  # for a graph that must know its size and declares none


@dataclass(frozen=True)
class Geometry:
    channels: int  # 1 for luma, or 3
    enlargement: int  # of the picture, before the network
    scale: int  # of the whole, the enlargement included
    margin: int  # pixels that the network needs before each edge
    trim: int  # pixels at the start of its result that belong to the margin
    multiple: int  # the network treats pixels alike only if they are a multiple of this apart
    extra: int = 0  # pixels that it needs after the far margin, to make up a size that it takes
    least: int = 1  # the shortest side that it takes, in multiples
    fixed: tuple[int, int] | None = None  # the only height and width that it takes

    def padded(self, sides: Shape) -> Shape:
        """The height and the width that the network is given for a picture of `sides`."""
        unit, border = self.multiple * self.enlargement, 2 * self.margin + self.extra
        return self.fixed or tuple(unit * maximum(ceil_div(n, self.multiple), self.least) + border for n in sides)

    @property
    def longest(self) -> int | None:
        """The longest side of a picture that the network takes at once, whichever way it is turned."""
        return (min(self.fixed) - 2 * self.margin) // self.enlargement if self.fixed else None


def apply(network: Network, x: Tensor) -> Tensor:
    """The network between planes of fp32, (1, channels, height, width), whatever its own type and order of axes."""
    ((name, declared),) = network.inputs.items()
    is_interleaved = _is_interleaved(declared)
    y, *others = network.apply(
        {name: cast(transpose(x, (0, 2, 3, 1)) if is_interleaved else x, declared.dtype)}
    ).values()
    if (
        others
        or y.rank != 4
        or not y.dtype.is_float
        or (y.shape[0], y.shape[3 if is_interleaved else 1]) != x.shape[:2]
    ):
        raise ModelError(f"it does not give one picture of {x.shape[1]} channels, so it is not an upscaling model")
    return cast(transpose(y, (0, 3, 1, 2)) if is_interleaved else y, DType.F32)


def measure(network: Network) -> Geometry:
    """A declared height and width are set aside, unless the graph has them built in."""
    channels, declared = _declared(network)
    x = placeholder((1, channels, open_size(0), open_size(1)))
    try:
        graph = Graph({"x": x}, {"y": apply(network, x)})
    except ModelError as error:
        if symbols(*declared) and not isinstance(error, UndecidedError):
            raise
    else:
        if symbols(*graph.outputs["y"].shape) and (found := _measure_open(graph, channels, network.enlargement)):
            return found
    x = placeholder((1, channels, *(side if isinstance(side, int) else _USUAL_SIDE for side in declared)))
    return _measure_fixed(Graph({"x": x}, {"y": apply(network, x)}), channels, network.enlargement)


def line(size: Int, start: int = _ROUND_SIDE) -> tuple[Fraction, Fraction]:
    """The slope and the intercept of `size` against the open sides, among those that are aligned like `start`."""
    near, far = (substitute(size, size_values([side, side])) for side in (start, start + _ROUND_SIDE))
    slope = Fraction(far - near, _ROUND_SIDE)
    return slope, near - slope * start


def _is_interleaved(declared: Tensor) -> bool:
    return declared.shape[1] not in (1, 3) and declared.shape[3] in (1, 3)


def _declared(network: Network) -> tuple[int, Shape]:
    """The channels and the sides of its input."""
    if len(network.inputs) != 1:
        raise ModelError(f"it has {len(network.inputs)} inputs, but an upscaling model has one, the picture")
    (x,) = network.inputs.values()
    if x.rank == 4 and x.dtype.is_float:
        channels, sides = (x.shape[3], x.shape[1:3]) if _is_interleaved(x) else (x.shape[1], x.shape[2:])
        if not isinstance(channels, int) or channels in (1, 3):
            return 1 if channels == 1 else 3, sides
    given = f"{x.dtype.value} of shape {describe(x.shape)}"
    raise ModelError(f"its input is {given}, but an upscaling model takes floats of (1, 1 or 3, height, width)")


def _measure_open(graph: Graph, channels: int, enlargement: int) -> Geometry | None:
    """None if it takes only certain sizes."""
    height, width = graph.outputs["y"].shape[2:]
    slope, conditions = line(height)[0], [each.condition for each in graph.requirements]
    sizes = {size for tensor in graph.tensors for size in tensor.shape if len(symbols(size)) == 1}
    multiple = math.lcm(*(line(size)[0].denominator for size in sizes))

    def takes(side: int) -> bool:
        return all(substitute(condition, size_values([side, side])) for condition in conditions)

    if not (aligned := list(filter(takes, range(_ROUND_SIDE, _ROUND_SIDE + multiple)))):
        return None
    losses = {n: -int(line(height, n)[1]) for n in aligned if line(height, n) == line(width, n)}
    if not losses or slope < 1 or slope.denominator > 1 or symbols(height) != symbols(open_size(0)):
        raise _uneven()
    # Of the sizes that it takes, the one at which its strides neither drop a pixel nor make one up.
    scale = int(slope)
    side = min(losses, key=lambda n: (losses[n] % (2 * scale) != 0, abs(losses[n])))
    margin, trim = _margin(losses[side], scale)
    extra = (side - 2 * margin) % multiple
    least = next(n for n in itertools.count(1) if takes(n * multiple * enlargement + 2 * margin + extra))
    return Geometry(channels, enlargement, scale * enlargement, margin, trim, multiple, extra, least)


def _measure_fixed(graph: Graph, channels: int, enlargement: int) -> Geometry:
    """One size cannot tell a scale from a margin, so the scale is the least that explains it."""
    (height, width), result = known(graph.inputs["x"].shape[2:]), known(graph.outputs["y"].shape[2:])
    scale = ceil_div(result[0], height)
    loss = scale * height - result[0]
    if loss != scale * width - result[1] or 2 * loss >= scale * min(height, width):
        raise _uneven()
    heights = [int(x.shape[2]) for x in graph.tensors if isinstance(x.op, Conv) and x.shape[2] != 1]
    multiple = 2 ** round(math.log2(height / min([height, *heights])))
    return Geometry(channels, enlargement, scale * enlargement, *_margin(loss, scale), multiple, fixed=(height, width))


def _margin(loss: int, scale: int) -> tuple[int, int]:
    """The margin that makes up for a `loss` of the result's pixels, and how many of those it adds too many."""
    margin = max(ceil_div(loss, 2 * scale), 0)
    return margin, (2 * scale * margin - loss) // 2


def _uneven() -> ModelError:
    return ModelError("its output is not a whole multiple of its input, less a margin, so it is not an upscaling model")
