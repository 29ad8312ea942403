"""Picks the most detailed crops of the sources and packs them into one archive."""

import contextlib
import io
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from random import Random

import numpy as np
import pyvips
from PIL import Image

from training import generated, sources

SIDE = 192
_LEAST_DETAIL = 5.0
_MOST_SVG_BYTES = 150_000  # larger ones are slow to render, or embed photos


def pack(folder: Path, archive: Path) -> None:
    """Crops are named KIND/NUMBER. The drawings that are kept out go to `folder`, in pairs like those of Set5."""
    random = Random(0)

    def files(source: dict[str, list[str]]) -> list[Path]:
        return sources.obtain(source, folder / "packages")

    photos = [crop for path in files(sources.PHOTOS) for crop in _best(_shrunk(Image.open(path).convert("RGB")), 22)]
    stamps = (Image.open(path).convert("RGBA") for path in files(sources.CUT_OUTS) if "cartoon" not in path.parts)
    cut_outs = [each for each in stamps if min(each.size) >= 80]
    trained, kept_out = _split(files(sources.DRAWINGS))
    fonts = files(sources.FONTS)
    kinds: dict[str, Iterable[Image.Image]] = {
        "photo": photos,
        "collage": (
            generated.collage(random, random.choice(photos), [each, *random.sample(cut_outs, 4)]) for each in cut_outs
        ),
        "painting": (crop for path in files(sources.PAINTINGS) for crop in _painting(random, path)),
        "drawing": (crop for path in random.sample(trained, 1200) for crop in _drawing(random, path)),
        "text": (generated.text(random, SIDE, fonts) for _ in range(120)),
        "shapes": (generated.shapes(random, SIDE, photos) for _ in range(120)),
    }
    _write_pairs(random.sample(kept_out, 40), folder)
    with zipfile.ZipFile(draft := archive.with_suffix(".part"), "w") as packed:
        for kind, crops in kinds.items():
            for number, crop in enumerate(crops):
                packed.writestr(f"{kind}/{number}", _encoded(crop, is_exact=kind in ("drawing", "text")))
    draft.rename(archive)


def _encoded(crop: Image.Image, is_exact: bool) -> bytes:
    """At quality 97 a JPEG's error is below a camera's noise, and twice as many photos fit."""
    options = {"format": "WEBP", "lossless": True} if is_exact else {"format": "JPEG", "quality": 97, "subsampling": 0}
    crop.save(file := io.BytesIO(), optimize=True, **options)
    return file.getvalue()


def _shrunk(photo: Image.Image) -> Iterator[Image.Image]:
    """At several sizes, all small enough to have lost the blur of the lens and the blocks of JPEG."""
    factor = max(1.4 if max(photo.size) > 512 else 1, max(photo.size) / 1400)
    while min(photo.size) / factor >= SIDE:
        yield photo.resize((round(photo.width / factor), round(photo.height / factor)), Image.Resampling.LANCZOS)
        factor *= 1.6


def _best(pictures: Iterable[Image.Image], count: int) -> list[Image.Image]:
    def starts(length: int) -> list[int]:
        return np.linspace(0, length - SIDE, round(length / SIDE)).astype(int).tolist() if length >= SIDE else []

    crops = [
        each.crop((x, y, x + SIDE, y + SIDE))
        for each in pictures
        for y in starts(each.height)
        for x in starts(each.width)
    ]
    return [crop for crop in sorted(crops, key=_detail, reverse=True)[:count] if _detail(crop) > _LEAST_DETAIL]


def _detail(crop: Image.Image) -> float:
    """The mean step between neighbours at half the size, where edges remain and noise does not."""
    grey = np.asarray(crop.convert("L").reduce(2), np.float32)
    return float(np.abs(np.diff(grey, axis=0)).mean() + np.abs(np.diff(grey, axis=1)).mean())


def _painting(random: Random, path: Path) -> list[Image.Image]:
    painting = Image.open(path).convert("RGBA")
    backdrop = Image.new("RGBA", painting.size, generated.colour(random))
    return _best([Image.alpha_composite(backdrop, painting).convert("RGB")], 1 if "wesnoth" in str(path) else 8)


def _split(drawings: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """Some drawings are filed under several folders, so one that shares a name with one kept out is not trained on."""
    drawings = [path for path in drawings if path.stat().st_size < _MOST_SVG_BYTES]
    kept_out = [path for path in drawings if path.parts[path.parts.index("svg") + 1] in sources.KEPT_OUT]
    names = {path.name for path in kept_out}
    return [path for path in drawings if path.name not in names], kept_out


def _render(path: Path, side: int, paper: tuple[int, ...]) -> Image.Image:
    """Stretched to a square, so that renderings of two sizes are aligned."""
    drawing = pyvips.Image.thumbnail(str(path), side, height=side, size="force")
    return Image.fromarray(drawing.flatten(background=list(paper)).cast("uchar").numpy())


def _drawing(random: Random, path: Path) -> list[Image.Image]:
    with contextlib.suppress(pyvips.Error):  # a few of the files are not well formed
        return _best([_render(path, random.randint(SIDE, 3 * SIDE), generated.colour(random))], 1)
    return []


def _write_pairs(drawings: Sequence[Path], folder: Path) -> None:
    for path in drawings:
        with contextlib.suppress(pyvips.Error):
            large = _render(path, 512, (255, 255, 255))
            halves = {"shrunk": large.resize((256, 256), Image.Resampling.BICUBIC), "averaged": large.reduce(2)}
            for name, small in halves.items():
                (pairs := folder / f"drawings-{name}").mkdir(exist_ok=True)
                large.save(pairs / f"{path.stem}_HR.png")
                small.save(pairs / f"{path.stem}_LR.png")
