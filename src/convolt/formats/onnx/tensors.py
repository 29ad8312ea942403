"""The tensors that are stored in an ONNX file, or beside it."""

from pathlib import Path

import onnx
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from convolt.errors import ModelError
from convolt.formats.network import blaming
from convolt.graph.build import constant
from convolt.graph.core import Tensor
from convolt.scalar.dtypes import DType


class TensorReader:
    def __init__(self, model: Path) -> None:
        self._model = model
        #: The files that tensors have been read from.
        self.files: list[Path] = []

    def read(self, tensor: onnx.TensorProto) -> Tensor:
        """Constants of float64 are taken as fp32: exporters write plain numbers so."""
        with blaming(f'tensor "{tensor.name}"'):
            dtype = DType.F32 if tensor.data_type == onnx.TensorProto.DOUBLE else element_type(tensor.data_type)
            try:
                if uses_external_data(tensor):
                    tensor = self._with_data(tensor)
                return constant(onnx.numpy_helper.to_array(tensor), dtype)
            except OSError as error:
                raise ModelError(f"its data cannot be read from {error.filename} ({error.strerror})") from None
            except (ValueError, TypeError, KeyError) as error:
                raise ModelError(
                    f"its data does not match its shape and type, and may be cut short ({error})"
                ) from None

    def _with_data(self, tensor: onnx.TensorProto) -> onnx.TensorProto:
        info = ExternalDataInfo(tensor)
        location = Path(info.location)
        path = self._model.parent / location
        if location.anchor or ".." in location.parts or not _belongs_to(self._model, path.resolve()):
            raise ModelError(f"its data is at {info.location}, which is outside the model's folder")
        with path.open("rb") as file:
            file.seek(info.offset or 0)
            data = file.read(min(info.length, path.stat().st_size) if info.length else -1)
        if path not in self.files:
            self.files.append(path)
        return onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data)


def _belongs_to(model: Path, real: Path) -> bool:
    """Whether a file that really is at `real` may be read for `model`.

    In the Hugging Face cache both are links into the `blobs` of their repository. A large file there is a link again,
    into a subfolder of the `blobs` that all repositories share.
    """
    if real.is_relative_to(model.parent.resolve()):
        return True
    if not model.is_symlink():
        return False
    own = (model.parent / model.readlink()).parent.resolve()
    is_shared = own.name == "blobs" and real.parent.parent == own.parent.parent / "blobs"
    return is_shared or real.parent in (own, model.resolve().parent)


def element_type(code: int) -> DType:
    try:
        return DType.of(onnx.helper.tensor_dtype_to_np_dtype(code))
    except (KeyError, ValueError):
        name = onnx.TensorProto.DataType.Name(code).lower() if code in onnx.TensorProto.DataType.values() else code
        raise ModelError(f"elements of type {name} are not supported") from None
