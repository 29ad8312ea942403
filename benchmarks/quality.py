"""The quality of upscalers on Set5 and Set14 at 2x: PSNR on luma, with a border of 2 pixels dropped.

python -m benchmarks.quality CORPUS [--model MODEL] [--pairs FOLDER] [--speed]
"""

import argparse
import io
import sys
import timeit
from collections.abc import Callable
from itertools import zip_longest
from pathlib import Path

import numpy as np
from PIL import Image

import convolt

SETS = {"Set5": ("set5", None), "Set14": ("set14", None), "Set14, JPEG 75": ("set14", 75)}
BUILT_IN = "built-in"
MODELS = {
    "upconv7-art": "models/ncnn/models-upconv_7_anime_style_art_rgb",
    "upconv7-photo": "models/ncnn/models-upconv_7_photo",
    "cunet": "models/ncnn/models-cunet",
}
#: What the models' own runtime gives, in the order of `SETS`. They upscale a JPEG with noise level 1.
EXPECTED = {
    "Lanczos": (34.31, 30.78, 29.40),
    "upconv7-art": (36.70, 32.59, None),
    "upconv7-photo": (37.15, 32.95, 30.48),
    "cunet": (37.33, 33.05, None),
}
TOLERANCE = 0.05

Enlarge = Callable[[Image.Image], Image.Image]


def psnr(a: np.ndarray, b: np.ndarray) -> float:
    return float(10 * np.log10(255**2 / np.mean((a.astype(np.float64) - b) ** 2)))


def luma(image: Image.Image) -> np.ndarray:
    """BT.601, from 16 to 235."""
    return np.asarray(image.convert("RGB")) @ np.array([65.481, 128.553, 24.966]) / 255 + 16


def lanczos(image: Image.Image) -> Image.Image:
    return image.resize((2 * image.width, 2 * image.height), Image.Resampling.LANCZOS)


def score(enlarge: Enlarge, folder: Path, jpeg_quality: int | None = None) -> float:
    scores = []
    for path in sorted(folder.glob("*_LR.png")):
        small, truth = Image.open(path).convert("RGB"), Image.open(path.with_name(path.name.replace("_LR", "_HR")))
        if jpeg_quality:
            small.save(file := io.BytesIO(), "JPEG", quality=jpeg_quality)
            small = Image.open(file)
        scores.append(psnr(luma(enlarge(small))[2:-2, 2:-2], luma(truth)[2:-2, 2:-2]))
    return float(np.mean(scores))


def milliseconds(enlarge: Enlarge) -> float:
    """For a picture of 640 x 360, from memory to memory: the median of five, after one that compiles."""
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (360, 640, 3), np.uint8))
    return 1000 * float(np.median(timeit.repeat(lambda: enlarge(picture), number=1, repeat=6)[1:]))


def enlarger(name: str, corpus: Path, is_jpeg: bool, device: str) -> Enlarge:
    if name == "Lanczos":
        return lanczos
    if name == BUILT_IN:  # which chooses its own noise level
        return convolt.Upscaler(device=device)
    return convolt.Upscaler(corpus / MODELS[name] if name in MODELS else name, 1 if is_jpeg else None, device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path, help="a folder with images/set5, images/set14 and models/ncnn")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--model", action="append", help="to score in place of the usual ones")
    parser.add_argument("--pairs", action="append", type=Path, help="a further folder of NAME_LR.png and NAME_HR.png")
    parser.add_argument("--speed", action="store_true", help="time them in place of scoring them")
    options, misses = parser.parse_args(), 0
    sets = {title: (options.corpus / "images" / folder, quality) for title, (folder, quality) in SETS.items()}
    sets |= {folder.name: (folder, None) for folder in options.pairs or []}
    for name in options.model or [*EXPECTED, BUILT_IN]:
        if options.speed:
            print(f"{name:16}{milliseconds(enlarger(name, options.corpus, False, options.device)):7.1f} ms", flush=True)
            continue
        for (title, (folder, quality)), expected in zip_longest(sets.items(), EXPECTED.get(name, ())):
            if quality and not expected and name != BUILT_IN:
                continue
            found = score(enlarger(name, options.corpus, bool(quality), options.device), folder, quality)
            misses += bool(expected and abs(found - expected) > TOLERANCE)
            print(
                f"{name:16}{title:20}{found:7.3f} dB" + (f"  (expected {expected:.2f})" if expected else ""), flush=True
            )
    if misses:
        sys.exit(f"{misses} figures are off by more than {TOLERANCE} dB")


if __name__ == "__main__":
    main()
