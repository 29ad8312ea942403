"""An operator's arrays as the inputs of its graph.

Sizes are left open wherever kernels do not depend on them, so one program serves many shapes. Each array is checked
here, while its name and its real shape are at hand.
"""

import math
from collections.abc import Collection, Mapping, Sequence

from convolt.errors import InputError, ModelError
from convolt.graph.build import constant, placeholder
from convolt.graph.core import Graph, Tensor, open_size, size_values
from convolt.graph.movement import reshape
from convolt.kernels.layout import Dense
from convolt.runtime.array import Form
from convolt.scalar.dtypes import Array, DType
from convolt.scalar.index import Int, Shape, substitute

#: From this many elements on, kernels are compiled for the alignment of an array's rows as well.
_LARGE = 1 << 14
_WIDEST_VECTOR = 8


class Arguments:
    def __init__(self, forms: Mapping[str, Form], constants: Mapping[str, Array]) -> None:
        """`forms` describes every array. Those in `constants` are folded into the program."""
        self.forms, self._constants = forms, constants
        self.inputs: dict[str, Tensor] = {}
        self._sizes: list[int] = []

    def __contains__(self, name: str) -> bool:
        return name in self.forms

    def is_constant(self, name: str) -> bool:
        return name in self._constants

    def size(self, name: str) -> int:
        """Its elements; 0 if it has not been given."""
        return math.prod(self.shape(name)) if name in self else 0

    def shape(self, name: str) -> tuple[int, ...]:
        return self.forms[name].shape

    def dtype(self, name: str) -> DType:
        return self.forms[name].dtype

    def real(self, shape: Sequence[Int]) -> tuple[int, ...]:
        """What `shape` is in this call."""
        values = size_values(self._sizes)
        return tuple(substitute(size, values) for size in shape)

    def check_result(self, y: Tensor) -> tuple[int, ...]:
        """The result's real shape, once all that the graph requires of the sizes holds. An empty batch is no fault."""
        values = size_values([max(size, 1) for size in self._sizes])
        for requirement in Graph({}, {"y": y}).requirements:
            if not substitute(requirement.condition, values):
                raise ModelError(requirement.message)
        shape = self.real(y.shape)
        if min(shape, default=0) < 0 or (all(shape) and not all(self._sizes)):
            raise ModelError("it has an empty axis that the result has not")
        if "out" in self and self.shape("out") != shape:
            raise InputError(f'"out" has shape {self.shape("out")}, but the result has {shape}')
        return shape

    def open_shape(self, name: str, fixed: Collection[int] = ()) -> Shape:
        """The array's shape with a new open size for each axis but the `fixed` ones."""
        form, shape = self.forms[name], list[Int]()
        is_large = isinstance(form.layout, Dense) and math.prod(form.shape) >= _LARGE
        for axis, size in enumerate(form.shape):
            if axis in fixed and size:
                shape.append(size)
                continue
            step = math.gcd(size, _WIDEST_VECTOR) if is_large and axis == form.layout.axes(len(form.shape))[-1] else 1
            shape.append(step * open_size(len(self._sizes)))
            self._sizes.append(size // step)
        return tuple(shape)

    def start_again(self, shape: tuple[int, ...]) -> Shape:
        """Forget the inputs so far, and give `shape` in a form that a graph can have: only an open size can be 0."""
        self.inputs, self._sizes = {}, [0] * (0 in shape)
        return tuple(size or open_size(0) for size in shape)

    def tensor(self, name: str, shape: Sequence[Int] | None = None, why: str = "") -> Tensor:
        """The array, which must have `shape`; `why` says for what reason. By default its shape is baked in."""
        if shape is not None and self.real(shape) != self.shape(name):
            raise InputError(f'"{name}" has shape {self.shape(name)}, but must have {self.real(shape)}{why}')
        if name in self._constants and self._constants[name].size:
            return constant(self._constants[name])
        return self.inputs.setdefault(name, placeholder(self.shape(name) if shape is None else shape, self.dtype(name)))

    def broadcast(self, name: str, target: Shape) -> Tensor:
        """The array, which must broadcast to `target` as in NumPy."""
        own, real = self.shape(name), self.real(target)
        extra = len(target) - len(own)
        if extra < 0 or any(size not in (1, wanted) for size, wanted in zip(own, real[extra:], strict=True)):
            raise InputError(f'"{name}" has shape {own}, which does not broadcast to the result\'s {real}')
        return self.tensor(name, [1 if size == 1 else open for size, open in zip(own, target[extra:], strict=True)])

    def along(self, name: str, target: Shape, axis: int) -> Tensor:
        """The array, which is one number or one for each index along `axis`, in a shape that broadcasts to `target`."""
        own = self.shape(name)
        if math.prod(own) == 1:
            return reshape(self.tensor(name), ())
        if len(own) > 1 and name.endswith((".scale", ".zero_point")):
            raise InputError(f'"{name}" has shape {own}, but must be one number or a vector with one for each channel')
        if len(own) > 1:
            return self.broadcast(name, target)
        x = self.tensor(name, [target[axis]], f", which is the size of axis {axis % len(target)}, or be one number")
        return reshape(x, (*x.shape, *[1] * (len(target) - 1 - axis % len(target))))
