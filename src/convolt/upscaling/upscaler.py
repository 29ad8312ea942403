"""Runs a model over a picture of any size, in overlapping tiles where it would not fit at once."""

import itertools
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from convolt.backends.discovery import open_device
from convolt.compiler.program import Precision
from convolt.errors import DeviceError
from convolt.formats.network import Network
from convolt.kernels.layout import ROW_MAJOR
from convolt.runtime.array import DeviceArray
from convolt.runtime.engine import Engine
from convolt.runtime.model_file import ModelFile
from convolt.runtime.overflow import Guard
from convolt.runtime.source import check_precision
from convolt.runtime.transfer import place
from convolt.scalar.dtypes import Array, DType
from convolt.scalar.index import ceil_div
from convolt.upscaling import geometry
from convolt.upscaling.pixels import wrap

#: For the tensors of one tile. More would save little overlap, while the host pays for each page that it first touches
#: and Windows resets a GPU that is busy for two seconds.
_HOST_BYTES, _DISCRETE_BYTES = 256 << 20, 1 << 30


class Upscaler:
    def __init__(self, model: str | os.PathLike[str], device: str = "auto", precision: Precision | None = None) -> None:
        """By default 8-bit pictures are computed in fp16, and deeper ones in fp32."""
        check_precision(precision)
        self._file, self._device = ModelFile(model), open_device(device)
        self._geometry = self._file.derive("geometry", geometry.measure)
        self._guards = {
            DType.U8: Guard(self._file.name, precision or "fp16"),
            DType.U16: Guard(self._file.name, precision or "fp32"),
        }
        self._engines: dict[tuple[int, DType, Precision], Engine] = {}
        self.scale = self._geometry.scale

    def __call__(self, picture: Array) -> Array:
        """`picture` is (height, width, bands) of uint8 or uint16: grey or RGB, either with alpha last."""
        (height, width, bands), scale, dtype = picture.shape, self.scale, DType.of(picture.dtype)
        overlap = self._overlap(bands, dtype)
        down, across = self._tile_counts(
            self._engine(bands, dtype, self._guards[dtype].precision), picture.shape, overlap
        )
        if down == across == 1:
            return self._run(picture)
        result = np.empty((height * scale, width * scale, bands), picture.dtype)
        for rows, columns in itertools.product(
            _cuts(height, down, overlap, scale), _cuts(width, across, overlap, scale)
        ):
            result[rows.placed, columns.placed] = self._run(picture[rows.read, columns.read])[rows.kept, columns.kept]
        return result

    def _run(self, picture: Array) -> Array:
        dtype = DType.of(picture.dtype)

        def launch(precision: Precision) -> tuple[Engine, Sequence[DeviceArray]]:
            engine = self._engine(picture.shape[2], dtype, precision)
            return engine, engine.launch([place(picture, self._device, ROW_MAJOR)])

        return self._guards[dtype].run(launch)[0]

    def _engine(self, bands: int, dtype: DType, precision: Precision) -> Engine:
        if (bands, dtype, precision) not in self._engines:
            key = f"upscaler {bands} {dtype}"
            program = self._file.compile(key, lambda n: wrap(n, self._geometry, bands, dtype), self._device, precision)
            self._engines[bands, dtype, precision] = Engine(program, self._device)
        return self._engines[bands, dtype, precision]

    def _overlap(self, bands: int, dtype: DType) -> int:
        """How far tiles must overlap."""

        def measure(network: Network) -> int:
            graph = wrap(network, self._geometry, bands, dtype)
            return geometry.reach(graph.inputs["picture"], graph.outputs["result"], self.scale)

        return self._file.derive(f"reach {bands} {dtype}", measure)

    def _tile_counts(self, engine: Engine, shape: tuple[int, ...], overlap: int) -> tuple[int, int]:
        """The fewest tiles that fit, found by cutting the longer side into more."""
        info, counts = self._device.info, [1, 1]
        budget = min(_DISCRETE_BYTES if info.kind == "discrete" else _HOST_BYTES, info.memory // 4)
        while True:
            sides = [ceil_div(size, count) for size, count in zip(shape, counts, strict=False)]
            is_smallest = max(sides) <= 2 * overlap + 1
            try:
                tile = (*(min(side + 2 * overlap, size) for side, size in zip(sides, shape, strict=False)), shape[2])
                if sum(engine.plan([tile]).arena.blocks) <= budget or is_smallest:
                    return counts[0], counts[1]
            except DeviceError:
                if is_smallest:
                    raise
            longer = sides.index(max(sides))
            counts[longer] += ceil_div(counts[longer], 4)


class _Cut(NamedTuple):
    """One tile along one axis."""

    read: slice  # of the picture
    kept: slice  # of the tile's result
    placed: slice  # of the whole result


def _cuts(size: int, count: int, overlap: int, scale: int) -> Iterator[_Cut]:
    """All tiles read equally much, so that they share one plan."""
    step = ceil_div(size, count)
    length = min(step + 2 * overlap, size)
    for start in range(0, size, step):
        stop, first = min(start + step, size), min(max(start - overlap, 0), size - length)
        kept = slice((start - first) * scale, (stop - first) * scale)
        yield _Cut(slice(first, first + length), kept, slice(start * scale, stop * scale))
