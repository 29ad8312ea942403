"""Arrays on a device."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from convolt.backends.device import Device, Memory
from convolt.errors import DeviceError
from convolt.kernels.layout import ROW_MAJOR, Blocked, Dense, Layout, Strided, is_image
from convolt.lang.texture import TEXEL, texture_size
from convolt.runtime.pool import pool_of, size_class
from convolt.scalar.dtypes import Array, DType
from convolt.scalar.index import known


@dataclass(frozen=True, eq=False)
class Form:
    """All about an array but where it is. `form_of` shares equal ones, so that they are quick keys."""

    shape: tuple[int, ...]
    dtype: DType
    layout: Layout
    nbytes: int


@lru_cache(maxsize=4096)
def form_of(shape: tuple[int, ...], dtype: DType, layout: Layout = ROW_MAJOR) -> Form:
    (elements,) = known([layout.elements(shape)]) if all(shape) else (0,)
    return Form(shape, dtype, layout, elements * dtype.size)


@lru_cache(maxsize=4096)
def strided_form(shape: tuple[int, ...], dtype: DType, strides: tuple[int, ...], start: int = 0) -> Form:
    """`strides` and `start` count elements."""
    rank = len(shape)
    by_stride = tuple(sorted(range(rank), key=lambda axis: -strides[axis]))
    for order in ((), (0, *range(2, rank), 1)[:rank] if rank > 2 else (), by_stride):
        steps = dense_strides(shape, Dense(order))
        if not all(shape) or (
            start == 0 and all(n == 1 or a == b for n, a, b in zip(shape, strides, steps, strict=True))
        ):
            return form_of(shape, dtype, Dense(order))
    return form_of(shape, dtype, Strided(strides, start))


def dense_strides(shape: Sequence[int], layout: Dense) -> tuple[int, ...]:
    axes = layout.axes(len(shape))
    return tuple(math.prod(shape[later] for later in axes[axes.index(axis) + 1 :]) for axis in range(len(shape)))


def image_layout(device: Device, axis: int) -> Layout:
    if not device.limits.image_side:
        raise DeviceError(f'{device.info.id} has no images; storage="image" needs a Vulkan or OpenCL device')
    return Blocked(TEXEL, axis, device.limits.image_side)


#: The memory of all live arrays that recycle theirs. Were it garbage along with an array in a cycle, the collector
#: would free it on the device before the array gave it back to the pool.
_lent: dict[int, Memory] = {}


class DeviceArray:
    """An array in a device's memory. Work on it is queued, and `numpy()` waits for that work."""

    __slots__ = ("__weakref__", "check", "form", "home", "memory", "recycling")
    __array_ufunc__ = None  # NumPy must not quietly bring it back to compute with it

    def __init__(self, home: Device, memory: Memory, form: Form, recycling: tuple[Any, Hashable] | None = None) -> None:
        self.home, self.memory, self.form, self.recycling = home, memory, form, recycling
        if recycling:
            _lent[id(self)] = memory
        #: Called once it has been downloaded, to raise an error if the work that made it has gone wrong.
        self.check: Callable[[], None] | None = None

    @staticmethod
    def empty(device: Device, form: Form) -> DeviceArray:
        recycling, allocate = _recipe(device, form)
        return DeviceArray(device, recycling[0].take(recycling[1], allocate), form, recycling)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.form.shape

    @property
    def ndim(self) -> int:
        return len(self.form.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.form.dtype.numpy

    @property
    def device(self) -> str:
        return self.home.info.id

    @property
    def storage(self) -> Literal["buffer", "image"]:
        return "image" if is_image(self.form.layout) else "buffer"

    def numpy(self) -> Array:
        """A copy on the host."""
        from convolt.runtime.transfer import download

        return download(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a device array reaches NumPy only as a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> object:
        from convolt.runtime.dlpack import export

        return export(self, stream, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        from convolt.runtime.dlpack import dlpack_device

        return dlpack_device(self.home)

    def __repr__(self) -> str:
        return f"<DeviceArray {self.dtype}{self.shape} on {self.device}>"

    def __del__(self, lent: dict[int, Memory] = _lent) -> None:  # at exit, the module may be gone first
        lent.pop(id(self), None)
        if self.recycling:
            self.recycling[0].give(self.recycling[1], self.memory)


@lru_cache(maxsize=4096)
def _recipe(device: Device, form: Form) -> tuple[tuple[Any, Hashable], Any]:
    """The pool and the kind of memory for an array, and how to allocate that."""
    layout, limits = form.layout, device.limits
    if isinstance(layout, Blocked) and layout.image_width:
        width, height = texture_size(max(form.nbytes // form.dtype.size, 1), layout.image_width)
        if height > limits.image_side:
            raise DeviceError(f"an array of shape {form.shape} is too large for an image on {device.info.id}")
        return (pool_of(device), (form.dtype, width, height)), lambda: device.allocate_image(form.dtype, width, height)
    if form.nbytes > limits.allocation_bytes:
        raise DeviceError(f"an array of shape {form.shape} is too large for one allocation on {device.info.id}")
    nbytes = size_class(form.nbytes, limits.allocation_bytes)
    return (pool_of(device), nbytes), lambda: device.allocate(nbytes)
