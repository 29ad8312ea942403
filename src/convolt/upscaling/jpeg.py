"""How hard a JPEG file has been compressed, which its table of quantisation steps for luma tells."""

import io
import struct
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import numpy as np

_TABLES, _SCAN = 0xDB, 0xDA
#: The geometric mean of the steps in table K.1 of ITU-T T.81, which libjpeg takes for quality 50 and scales.
_USUAL_STEP = 45.27


def quality_of_steps(steps: Sequence[int]) -> int:
    """On libjpeg's scale. For another encoder's table, the quality at which libjpeg's is as coarse."""
    percent = 100 * float(np.exp(np.log(np.maximum(steps, 1)).mean())) / _USUAL_STEP
    return round(100 - percent / 2 if percent < 100 else 5000 / percent)


def quality_of_file(file: BinaryIO) -> int | None:
    """None if it has no table 0, as in lossless JPEG. Damage is left for the decoder to report."""
    for segment in _table_segments(file):
        while kind := segment.read(1):
            is_wide, number = divmod(kind[0], 16)
            layout = struct.Struct(">64H" if is_wide else "64B")
            if len(steps := segment.read(layout.size)) == layout.size and number == 0:
                return quality_of_steps(layout.unpack(steps))
    return None


def _table_segments(file: BinaryIO) -> Iterator[BinaryIO]:
    """Others are stepped over, since they may hold a thumbnail with tables of its own."""
    file.seek(2)
    while file.read(1) == b"\xff":
        while (marker := file.read(1)) == b"\xff":  # which may pad a marker
            pass
        if (length := int.from_bytes(file.read(2)) - 2) < 0 or marker[0] == _SCAN:
            return
        content = file.read(length)
        if marker[0] == _TABLES:
            yield io.BytesIO(content)
