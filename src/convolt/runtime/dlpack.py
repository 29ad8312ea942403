"""DLPack, by which arrays on the CPU and on CUDA pass between libraries with no copy."""

import ctypes
import sys
from typing import Any

from convolt.backends.cuda.context import DEFAULT_STREAM
from convolt.backends.device import Addressed, Device
from convolt.backends.discovery import open_device
from convolt.errors import InputError
from convolt.kernels.layout import Dense
from convolt.runtime.array import DeviceArray, dense_strides, strided_form
from convolt.runtime.transfer import host_view, row_major
from convolt.scalar.dtypes import DType

_CPU, _CUDA, _CUDA_HOST, _CUDA_MANAGED = 1, 2, 3, 13
_VULKAN, _OPENCL = 7, 4
_NO_SYNCHRONIZATION = -1
_ALIGNMENT = 16  # that GPU kernels take a buffer's start to have
_KINDS = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "bool": 6}
_CODES: dict[DType, int] = {
    dtype: _KINDS[dtype.value.rstrip("0123456789")] for dtype in DType if dtype is not DType.INDEX
}
_VERSIONED_HEADER = 32  # bytes ahead of the tensor: the version, the owner, its deleter and the flags


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_torch_types: dict[object, DType] = {}
_cuda_devices: dict[int, Device] = {}


def dlpack_device(device: Device) -> tuple[int, int]:
    backend, _, number = device.info.id.partition(":")
    return {"cpu": _CPU, "cuda": _CUDA, "vulkan": _VULKAN, "opencl": _OPENCL}[backend], int(number or 0)


def export(
    array: DeviceArray, stream: int | None, dl_device: Any = None, copy: bool | None = None, **options: Any
) -> object:
    """NumPy makes the capsule, whose deleter is then native code, and the device and the type are set in it."""
    device = dlpack_device(array.home)
    if not isinstance(array.memory, Addressed) or tuple(dl_device or device) != device:
        raise BufferError(f"an array on {array.device} cannot be shared that way; .numpy() copies it to the host")
    if copy:
        array = row_major(array, must_copy=True)
    if device[0] == _CUDA and stream not in (None, DEFAULT_STREAM, _NO_SYNCHRONIZATION):
        assert stream is not None
        array.home.hand_over(stream)
        array.recycling = (
            None  # that stream may still use the memory when it lets go; freeing waits, and reuse would not
        )
    capsule = host_view(array).view(f"u{array.form.dtype.size}").__dlpack__(**options)
    tensor = _open(capsule)
    (tensor.device_type, tensor.device_id), tensor.code = device, _CODES[array.form.dtype]
    return capsule


def borrow(x: Any, name: str) -> tuple[DeviceArray, int | None]:
    """Another library's array, where it is. On CUDA, also the stream on which that library now orders its work."""
    torch = sys.modules.get("torch")
    if torch and isinstance(x, torch.Tensor) and x.is_cuda and x.dtype in _torch_types and not x.is_neg():
        number = x.get_device()  # PyTorch's own __dlpack__ would take most of the time that a call has
        array = _wrap(_cuda(number), x.data_ptr(), tuple(x.shape), _torch_types[x.dtype], x.stride(), x)
        return array, torch._C._cuda_getCurrentRawStream(number) or DEFAULT_STREAM
    try:
        is_torch = torch is not None and isinstance(x, torch.Tensor)
        kind, number = x.__dlpack_device__()
        if kind not in (_CPU, _CUDA, _CUDA_HOST, _CUDA_MANAGED):
            raise BufferError("it is neither on the CPU nor on CUDA")
        stream = _stream_of(x, number, is_torch) if kind in (_CUDA, _CUDA_MANAGED) else None
        capsule = (x.detach().resolve_neg() if is_torch else x).__dlpack__(stream=stream)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f'"{name}" cannot be taken through DLPack ({error})') from None
    tensor = _open(capsule)
    dtype = next((each for each, code in _CODES.items() if (code, 8 * each.size) == (tensor.code, tensor.bits)), None)
    if dtype is None or tensor.lanes != 1:
        raise InputError(f'"{name}" is of {getattr(x, "dtype", "a type")}, which Convolt does not take')
    if is_torch:
        _torch_types[x.dtype] = dtype
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else dense_strides(shape, Dense())
    device = open_device("cpu") if stream is None else _cuda(number)
    # The capsule is left unconsumed, so its producer's deleter runs when it is dropped.
    return _wrap(device, tensor.data + tensor.byte_offset, shape, dtype, strides, capsule), stream


def _stream_of(x: Any, number: int, is_torch: bool) -> int:
    if is_torch:
        return sys.modules["torch"].cuda.current_stream(number).cuda_stream or DEFAULT_STREAM
    try:
        return x.__cuda_array_interface__.get("stream") or DEFAULT_STREAM
    except (AttributeError, TypeError):
        return DEFAULT_STREAM


def _wrap(
    device: Device, address: int, shape: tuple[int, ...], dtype: DType, strides: tuple[int, ...], owner: object
) -> DeviceArray:
    """The memory starts at the array's lowest address, rounded down on a GPU."""
    below = (
        sum((1 - size) * stride for size, stride in zip(shape, strides, strict=True) if stride < 0)
        if min(strides, default=0) < 0
        else 0
    )
    start = address - below * dtype.size
    if not device.shares_host_memory:
        start -= start % _ALIGNMENT
    form = strided_form(shape, dtype, strides, (address - start) // dtype.size)
    return DeviceArray(device, Addressed(start, form.nbytes, owner), form)


def _cuda(number: int) -> Device:
    if number not in _cuda_devices:
        _cuda_devices[number] = open_device(f"cuda:{number}")
    return _cuda_devices[number]


def _open(capsule: object) -> _Tensor:
    name = _capsule_name(capsule)
    return _Tensor.from_address(_capsule_pointer(capsule, name) + _VERSIONED_HEADER * name.endswith(b"versioned"))
