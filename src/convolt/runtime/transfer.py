"""Arrays between the host and a device, and from one layout to another."""

import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import cast

import numpy as np

from convolt import forks
from convolt.backends.device import Addressed, Copy, Device, Memory, Recording, Span
from convolt.graph.build import placeholder
from convolt.graph.core import Graph, open_size
from convolt.kernels.layout import ROW_MAJOR, Dense, Layout, Strided
from convolt.runtime.array import DeviceArray, Form, dense_strides, form_of, strided_form
from convolt.runtime.copying import copy_array
from convolt.runtime.engine import Engine
from convolt.runtime.pool import pool_of, size_class
from convolt.scalar.dtypes import Array, DType
from convolt.scalar.index import Int

_SMALL_BYTES = 4096
_MOST_UNFINISHED = 8  # uploads, each of which holds its staging memory


class _Uploads(threading.local):
    """This thread's staging memory that the device may not have read yet."""

    def __init__(self) -> None:
        self.unfinished: dict[Device, list[Memory]] = {}


_uploads = _Uploads()
_recording_lock = forks.lock()
_listeners: defaultdict[Device, set[weakref.WeakMethod[Callable[[], None]]]] = defaultdict(set)


def after_each_download(device: Device, method: Callable[[], None]) -> None:
    """Have `method` called, for as long as its object lives."""
    _listeners[device].add(weakref.WeakMethod(method, _listeners[device].discard))


def host_form(array: Array, layout: Layout | None = None) -> Form:
    """The form that `array` takes on a device: `layout`, or else its own order of axes if it has no gaps."""
    dtype = DType.of(array.dtype)
    if layout is None and not array.flags.c_contiguous:
        form = strided_form(array.shape, dtype, tuple(stride // array.itemsize for stride in array.strides))
        return form if isinstance(form.layout, Dense) else form_of(array.shape, dtype)
    return form_of(array.shape, dtype, layout or ROW_MAJOR)


def place(array: Array, device: Device, layout: Layout | None = None) -> DeviceArray:
    """`array` where kernels can read it, for the length of one call. On the CPU, that is where it is, if they can."""
    form = host_form(array, layout)
    if device.shares_host_memory and lies_as(array, form):
        return DeviceArray(device, Addressed(array.ctypes.data, form.nbytes, array), form)
    if form.nbytes <= _SMALL_BYTES and form.layout == ROW_MAJOR:
        return _upload_small(device, form, array.astype(form.dtype.numpy, copy=False).tobytes())
    return upload(array, device, form)


def lies_as(array: Array, form: Form) -> bool:
    """Whether `array`'s own memory has that form."""
    is_plain = array.flags.aligned and array.dtype.isnative
    return is_plain and array.transpose(form.layout.axes(array.ndim)).flags.c_contiguous


def upload(array: Array, device: Device, form: Form) -> DeviceArray:
    """A copy of `array` in a dense `form`."""
    result = DeviceArray.empty(device, form)
    if device.shares_host_memory:
        copy_array(host_view(result), array)
    elif form.nbytes:
        unfinished = _uploads.unfinished.setdefault(device, [])
        if len(unfinished) >= _MOST_UNFINISHED:
            wait(device)
        unfinished.append(staging := _take_staging(device, form.nbytes))
        copy_array(_view(staging, form), array)
        _copy(device, staging, result.memory, form.nbytes)
    return result


def download(array: DeviceArray, target: Array | None = None) -> Array:
    """Copy `array` into `target`, or into a new array with the same order of axes."""
    return _download([array], [target])[0]


def to_host(*results: DeviceArray) -> list[Array]:
    """Results on one device that nothing else refers to, as NumPy arrays. On the CPU they need no copy."""
    if all(result.home.shares_host_memory for result in results):
        return [host_view(result) for result in results]
    return _download(results, [None] * len(results))


def start_download(result: DeviceArray) -> Array:
    """A dense `result` in staging memory, which saves the host a copy. It is there once the device has been waited for.

    The memory is recycled when the last view of it goes.
    """
    device, nbytes = result.home, result.form.nbytes
    if device.shares_host_memory:
        return host_view(result)
    _copy(device, result.memory, staging := _take_staging(device, nbytes), nbytes)
    return np.asarray(_Loan(device, staging, result.form))


class _Loan:
    def __init__(self, device: Device, staging: Memory, form: Form) -> None:
        self.__array_interface__ = _view(staging, form).__array_interface__
        weakref.finalize(self, pool_of(device).give, ("staging", staging.nbytes), staging).atexit = False


def _download(arrays: Sequence[DeviceArray], given: Sequence[Array | None]) -> list[Array]:
    """All copies are queued before the one wait."""
    device, staged = arrays[0].home, []
    arrays = [array if isinstance(array.form.layout, Dense) else row_major(array) for array in arrays]
    targets = [_empty(array.form) if target is None else target for array, target in zip(arrays, given, strict=True)]
    for array, target in zip(arrays, targets, strict=True):
        if device.shares_host_memory:
            copy_array(target, host_view(array))
        elif array.form.nbytes:
            _copy(device, array.memory, staging := _take_staging(device, array.form.nbytes), array.form.nbytes)
            staged.append((array, target, staging))
    if staged:
        wait(device)
        for array, target, staging in staged:
            copy_array(target, _view(staging, array.form))
            pool_of(device).give(("staging", staging.nbytes), staging)
        for method in filter(None, [listener() for listener in _listeners[device].copy()]):
            method()
        for check in filter(None, [array.check for array, _, _ in staged]):
            check()
    return targets


def _empty(form: Form) -> Array:
    axes = form.layout.axes(len(form.shape))
    array = np.empty([form.shape[axis] for axis in axes], form.dtype.numpy)
    return array if form.layout == ROW_MAJOR else array.transpose(np.argsort(axes))


def wait(device: Device) -> None:
    device.wait()
    unfinished = _uploads.unfinished.get(device, [])
    while unfinished:
        pool_of(device).give(("staging", unfinished[-1].nbytes), unfinished.pop())


def row_major(array: DeviceArray, must_copy: bool = False) -> DeviceArray:
    if array.form.layout == ROW_MAJOR and not must_copy:
        return array
    return relayout(array, DeviceArray.empty(array.home, form_of(array.shape, array.form.dtype)))


def relayout(source: DeviceArray, target: DeviceArray) -> DeviceArray:
    """Copy between two arrays of one device that differ only in layout."""
    if target.form.nbytes:
        forms = source.form, target.form
        _copier(source.home, len(source.shape), forms[0].dtype, forms[0].layout, forms[1].layout).launch(
            [source], [target]
        )
    return target


class _Interface:
    """What NumPy needs to view an array's address, and to keep the array alive meanwhile."""

    def __init__(self, array: DeviceArray) -> None:
        (start, fields), self._array = _interface_fields(array.form), array
        self.__array_interface__ = {**fields, "data": (cast(Addressed, array.memory).address + start, False)}


@lru_cache(maxsize=256)
def _interface_fields(form: Form) -> tuple[int, dict[str, object]]:
    """The offset of the first element, in bytes, and the rest."""
    layout, size = form.layout, form.dtype.size
    start, strides = (
        (layout.start, layout.strides)
        if isinstance(layout, Strided)
        else (0, dense_strides(form.shape, cast(Dense, layout)))
    )
    fields = {"version": 3, "shape": form.shape, "typestr": f"<u{size}", "strides": tuple(n * size for n in strides)}
    return start * size, fields


def host_view(array: DeviceArray) -> Array:
    """The memory of an `Addressed` array as NumPy sees it. Only the CPU's can be touched."""
    return np.asarray(_Interface(array)).view(array.dtype)


@lru_cache(maxsize=256)
def _upload_small(device: Device, form: Form, data: bytes) -> DeviceArray:
    """Scales and biases come from the host again and again, and comparing them costs less than sending them."""
    return upload(np.ndarray(form.shape, form.dtype.numpy, data), device, form)


@lru_cache(maxsize=64)
def _copier(device: Device, rank: int, dtype: DType, source: Layout, target: Layout) -> Engine:
    from convolt.compiler.lowering import compile_graph  # which a start from the cache does without

    shape: list[Int] = [open_size(axis) for axis in range(rank)]
    x = placeholder(shape, dtype)
    graph, layouts = Graph({"x": x}, {"y": x}), {"x": source, "y": target}
    return Engine(compile_graph(graph, device.machine, device.limits, None, layouts), device)


def _take_staging(device: Device, nbytes: int) -> Memory:
    nbytes = size_class(nbytes, device.limits.allocation_bytes)
    return pool_of(device).take(("staging", nbytes), lambda: device.allocate_staging(nbytes))


def _copy(device: Device, source: Memory, target: Memory, nbytes: int) -> None:
    with _recording_lock:
        _copy_recording(device, nbytes).launch([source, target])


@lru_cache(maxsize=256)
def _copy_recording(device: Device, nbytes: int) -> Recording:
    return device.record([Copy(Span(0, 0, nbytes), Span(1, 0, nbytes))])


def _view(staging: Memory, form: Form) -> Array:
    assert isinstance(form.layout, Dense)
    strides = [stride * form.dtype.size for stride in dense_strides(form.shape, form.layout)]
    return np.ndarray(form.shape, form.dtype.numpy, staging.host, strides=strides)
