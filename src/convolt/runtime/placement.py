"""Where a call runs, given the arrays that a user has passed, and where its results go."""

from functools import lru_cache
from typing import Any, Literal, TypeAlias

import numpy as np

from convolt.backends.cuda.context import DEFAULT_STREAM
from convolt.backends.device import Device
from convolt.backends.discovery import open_device
from convolt.errors import InputError
from convolt.runtime.array import DeviceArray, form_of, image_layout
from convolt.runtime.dlpack import borrow
from convolt.runtime.transfer import download, host_form, host_view, relayout, row_major, upload
from convolt.scalar.dtypes import Array, DType

#: What users may pass: whatever NumPy takes as an array, a `DeviceArray`, or an array that speaks DLPack.
ArrayLike: TypeAlias = Any
Storage: TypeAlias = Literal["buffer", "image"]


class Placement:
    """Takes a call's arrays one by one. Those on a device must agree, and then the results stay there too."""

    __slots__ = ("device", "is_on_device", "reason", "streams")

    def __init__(self, device: Device | None, reason: str) -> None:
        """`device` is the one that the call is bound to, if any, and `reason` says by what."""
        self.device, self.reason = device, reason
        self.is_on_device = False
        self.streams: list[int] = []

    def take(self, x: ArrayLike, name: str) -> DeviceArray | Array:
        """`x` as a device array, or as a NumPy array if it is on the host."""
        if type(x) is not DeviceArray:
            if isinstance(x, np.ndarray) or not hasattr(x, "__dlpack__"):
                return _as_numpy(x, name)
            x, stream = borrow(x, name)
            if stream is None:
                return host_view(x)
            if stream not in self.streams:
                self.streams.append(stream)
        if self.device is not x.home:
            if self.device is not None and self.device.info != x.home.info:
                raise InputError(f'"{name}" is on {x.device}, but {self.reason} {self.device.info.id}')
            self.device, self.reason = self.device or x.home, f'"{name}" is on'
        self.is_on_device = True
        return x  # type: ignore[no-any-return]

    def __enter__(self) -> None:
        """Inside this, work is queued on the stream of the first array that has one, in order with the others'."""
        if self.streams and self.device:
            for other in self.streams[1:]:
                self.device.hand_over(other)
            self.device.use_stream(self.streams[0])

    def __exit__(self, *exception: object) -> None:
        if self.streams and self.device:
            for other in self.streams[1:]:
                self.device.hand_over(other)
            self.device.use_stream(DEFAULT_STREAM)


def to_device(x: ArrayLike, device: str = "auto", storage: Storage = "buffer") -> DeviceArray:
    """A copy of `x` on a device. An array that is there already, as `storage` asks, is not copied."""
    placement, target = Placement(None, ""), named_device(device)
    array = placement.take(x, "x")
    if isinstance(array, DeviceArray) and array.home.info != target.info:
        with placement:
            array = download(array)
    if not isinstance(array, DeviceArray):
        check_type(array, "x")
        array = upload(array, target, host_form(array))
    with placement:
        return stored_as(array, storage, "x", axis=1 if array.ndim > 2 else array.ndim - 1)


def stored_as(array: DeviceArray, storage: Storage, name: str, axis: int) -> DeviceArray:
    """`array`, or a copy of it in the other kind of memory. An image has four elements of `axis` in each texel."""
    if storage not in ("buffer", "image"):
        raise InputError(f'storage {storage!r} is not known ("buffer" and "image" are)')
    if array.storage == storage:
        return array
    if storage == "buffer":
        return row_major(array)
    check_image(array.form.dtype, array.ndim, name)
    form = form_of(array.shape, array.form.dtype, image_layout(array.home, axis))
    return relayout(array, DeviceArray.empty(array.home, form))


def check_image(dtype: DType, rank: int, name: str) -> None:
    if dtype not in (DType.F16, DType.F32) or rank == 0:
        raise InputError(f'"{name}" cannot be kept in an image, which holds arrays of float16 or float32')


def check_type(array: Array, name: str) -> None:
    try:
        DType.of(array.dtype)
    except ValueError:
        raise InputError(
            f'"{name}" is of {array.dtype}, which Convolt does not take; convert it, to float32 say'
        ) from None


def named_device(name: object) -> Device:
    return _named_device(name if isinstance(name, str) else str(name))


_named_device = lru_cache(maxsize=64)(open_device)


def _as_numpy(x: ArrayLike, name: str) -> Array:
    try:
        return np.asarray(x)
    except (TypeError, ValueError) as error:
        raise InputError(f'"{name}" is not an array ({error})') from None
