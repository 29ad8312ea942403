"""Runs a model over a picture of any size, in overlapping tiles where it would not fit at once."""

import itertools
import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from convolt.backends.discovery import open_device
from convolt.compiler.program import Precision
from convolt.errors import DeviceError
from convolt.formats.network import Network
from convolt.kernels.layout import ROW_MAJOR
from convolt.runtime.engine import Engine
from convolt.runtime.model_file import ModelFile
from convolt.runtime.transfer import place, to_host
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
        self._file, self._precision = ModelFile(model), precision
        self._geometry = self._file.derive("geometry", geometry.measure)
        self._device = open_device(device)
        self._engines: dict[tuple[int, DType], tuple[Engine, int]] = {}
        self.scale = self._geometry.scale

    def __call__(self, picture: Array) -> Array:
        """`picture` is (height, width, bands) of uint8 or uint16: grey or RGB, either with alpha last."""
        (height, width, bands), scale = picture.shape, self.scale
        engine, overlap = self._engine(bands, DType.of(picture.dtype))
        down, across = self._tile_counts(engine, picture.shape, overlap)
        if down == across == 1:
            return _run(engine, picture)
        result = np.empty((height * scale, width * scale, bands), picture.dtype)
        for rows, columns in itertools.product(
            _cuts(height, down, overlap, scale), _cuts(width, across, overlap, scale)
        ):
            result[rows.placed, columns.placed] = _run(engine, picture[rows.read, columns.read])[
                rows.kept, columns.kept
            ]
        return result

    def _engine(self, bands: int, dtype: DType) -> tuple[Engine, int]:
        """The engine for one kind of pixel, and how far its tiles must overlap."""

        def measure_reach(network: Network) -> int:
            graph = wrap(network, self._geometry, bands, dtype)
            return geometry.reach(graph.inputs["picture"], graph.outputs["result"], self.scale)

        if (bands, dtype) not in self._engines:
            precision: Precision = self._precision or ("fp16" if dtype is DType.U8 else "fp32")
            key = f"upscaler {bands} {dtype}"
            program = self._file.compile(key, lambda n: wrap(n, self._geometry, bands, dtype), self._device, precision)
            self._engines[bands, dtype] = (
                Engine(program, self._device),
                self._file.derive(f"reach {key}", measure_reach),
            )
        return self._engines[bands, dtype]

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


def _run(engine: Engine, picture: Array) -> Array:
    return to_host(*engine.launch([place(picture, engine.device, ROW_MAJOR)]))
