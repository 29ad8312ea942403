"""One call of an operator. A call that is like an earlier one goes from a dictionary straight to the launch."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, cast

import numpy as np

from convolt.backends.device import Addressed, Device
from convolt.errors import InputError
from convolt.kernels.layout import is_image
from convolt.operators.programs import Bound, Programs, Request, check_not_broadcast
from convolt.operators.tracing import Post, Step, record
from convolt.runtime.array import DeviceArray
from convolt.runtime.placement import ArrayLike, Placement, Storage, check_type, named_device, stored_as
from convolt.runtime.transfer import download, host_form, lies_as, place, relayout, to_host, upload
from convolt.scalar.dtypes import Array

_FACTORS = ("x", "w", "a", "b", "out")  # whose types are never changed for the caller
_NO_POST: tuple[Step, ...] = (("value",),)


@dataclass(frozen=True)
class Quantized:
    """int8 or uint8 `values` that stand for `(values - zero_point) * scale`.

    The scale and the zero point are each one number, or one for each channel: for weights the output channels, for
    the factors of a matrix product the rows of the first and the columns of the second.
    """

    values: ArrayLike
    scale: ArrayLike
    zero_point: ArrayLike = 0


def flatten(operands: Mapping[str, ArrayLike]) -> dict[str, ArrayLike]:
    """The arrays that have been given, each under its own name."""
    arrays = {}
    for name, x in operands.items():
        if type(x) is Quantized:
            if name not in _FACTORS:
                raise InputError(f'"{name}" cannot be quantized; give the numbers that it stands for')
            arrays[name], arrays[f"{name}.scale"] = x.values, x.scale
            if type(x.zero_point) is not int or x.zero_point:
                arrays[f"{name}.zero_point"] = x.zero_point
        elif x is not None or name != "bias":
            arrays[name] = x
    return arrays


def on_host(x: Array, name: str) -> Array:
    """Python's and NumPy's 64-bit numbers are narrowed, except in an operator's main operands."""
    if name not in _FACTORS and x.itemsize == 8 and x.dtype.kind in "fi":
        return x.astype(np.int32 if x.dtype.kind == "i" and np.all(abs(x) < 2**31) else np.float32)
    check_type(x, name)
    return x


def call(
    programs: Programs,
    definition: Callable[..., Any],
    attributes: tuple[Any, ...],
    operands: Mapping[str, ArrayLike],
    device: Device | str | None,
    post: Post | Sequence[Post] | None,
    out_dtype: Any,
    out: ArrayLike,
    storage: Storage = "buffer",
) -> Any:
    """The first of `operands` leads: the result follows its type and its order of axes."""
    given, steps = flatten(operands), _NO_POST
    if post is not None:
        tape = record(post)
        steps = tuple(tape.steps)
        for number, x in enumerate(tape.arrays):
            given[f"post array {number}"] = x
    if out is not None:
        if not hasattr(out, "__dlpack__"):
            raise InputError(f'"out" must be an array, not {type(out).__name__}')
        given["out"] = out

    if device is None or isinstance(device, str):
        placement = Placement(None if device in (None, "auto") else named_device(device), '"device" is')
    else:
        placement = Placement(device if isinstance(device, Device) else named_device(device), "the layer is on")
    taken: dict[str, DeviceArray | Array | float] = {}
    for name, x in given.items():
        is_in_place = name == "out" and x is given.get("x")
        taken[name] = taken["x"] if is_in_place else x if type(x) is float else placement.take(x, name)
    home = placement.device or named_device("auto")
    with placement:
        arrays = {
            name: x if isinstance(x, DeviceArray) else _place(x, name, home, ("out",) in steps)
            for name, x in taken.items()
        }
        if storage != "buffer":
            name, x = next(iter(arrays.items()))
            arrays[name] = stored_as(x, storage, name, axis=1 if name == "x" and x.ndim > 1 else x.ndim - 1)
        key: Hashable = (
            definition,
            attributes,
            steps,
            out_dtype,
            storage,
            home,
            *arrays,
            *[x.form for x in arrays.values()],
        )
        bound = programs.find(key) or programs.bind(
            key,
            Request(
                definition, attributes, steps, out_dtype, storage, home, {name: x.form for name, x in arrays.items()}
            ),
        )
        if out is None:
            result = _launch(bound, arrays, DeviceArray.empty(home, bound.result))
            if not placement.is_on_device:
                return to_host(result)[0]
            return result if storage == "buffer" else stored_as(result, storage, "the result", result.ndim - 1)
        _launch_into(bound, arrays, cast("DeviceArray | Array", taken["out"]))
        return out


@lru_cache(maxsize=64)
def _place_number(digits: str, name: str, device: Device) -> DeviceArray:
    return place(on_host(np.array(float.fromhex(digits)), name), device)


def _place(x: Array | float, name: str, device: Device, reads_out: bool) -> DeviceArray:
    if isinstance(x, float):
        return _place_number(x.hex(), name, device)
    x = on_host(x, name)
    if name != "out":
        return place(x, device)
    if not x.flags.writeable:
        raise InputError('"out" is read-only')
    check_not_broadcast(x.shape, x.strides)
    form = host_form(x)
    if device.shares_host_memory and lies_as(x, form):
        return place(x, device)
    return upload(x, device, form) if reads_out else DeviceArray.empty(device, form)


def _launch(bound: Bound, arrays: Mapping[str, DeviceArray], target: DeviceArray) -> DeviceArray:
    if bound.engine:
        bound.engine.launch([arrays[name] for name in bound.inputs], [target])
    return target


def _launch_into(bound: Bound, arrays: Mapping[str, DeviceArray], taken: DeviceArray | Array) -> None:
    """A result goes by way of other memory if it would overwrite what its kernel has yet to read."""
    target = arrays["out"]
    is_safe = target.form is bound.result and not any(
        _overlaps(arrays[name], target) and not (name in bound.pointwise and _is_same(arrays[name], target))
        for name in bound.inputs
    )
    if is_safe:
        _launch(bound, arrays, target)
    else:
        relayout(_launch(bound, arrays, DeviceArray.empty(target.home, bound.result)), target)
    if not isinstance(taken, DeviceArray) and getattr(target.memory, "owner", None) is not taken:
        download(target, taken)


def _overlaps(a: DeviceArray, b: DeviceArray) -> bool:
    x, y = a.memory, b.memory
    if isinstance(x, Addressed) and isinstance(y, Addressed):
        return x.address < y.address + b.form.nbytes and y.address < x.address + a.form.nbytes
    return x is y


def _is_same(a: DeviceArray, b: DeviceArray) -> bool:
    """Whether each thread reads just the elements that it then writes. No kernel can both read and write an image."""
    is_same_start = getattr(a.memory, "address", None) == getattr(b.memory, "address", None)
    return is_same_start and a.form is b.form and not is_image(a.form.layout)
