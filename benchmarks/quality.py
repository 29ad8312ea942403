"""The quality of upscalers on Set5 and Set14 at 2x: PSNR on luma, with a border of 2 pixels dropped.

python -m benchmarks.quality CORPUS [--model MODEL]
"""

import argparse
import io
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

import convolt

SETS = {"Set5": ("set5", None), "Set14": ("set14", None), "Set14, JPEG 75": ("set14", 75)}
MODELS = {
    "upconv7-art": "models/ncnn/models-upconv_7_anime_style_art_rgb",
    "upconv7-photo": "models/ncnn/models-upconv_7_photo",
    "cunet": "models/ncnn/models-cunet",
}
#: What the models' own runtime gives, in the order of `SETS`. A JPEG is upscaled with noise level 1.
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path, help="a folder with images/set5, images/set14 and models/ncnn")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--model", action="append", help="to score on Set5 and Set14 in place of the usual ones")
    options, misses = parser.parse_args(), 0
    for name in options.model or EXPECTED:
        model = options.corpus / MODELS[name] if name in MODELS else name
        for (title, (folder, quality)), expected in zip(SETS.items(), EXPECTED.get(name, [None] * 3), strict=True):
            if quality and not expected:
                continue
            enlarge = lanczos if name == "Lanczos" else convolt.Upscaler(model, 1 if quality else None, options.device)
            found = score(enlarge, options.corpus / "images" / folder, quality)
            misses += bool(expected and abs(found - expected) > TOLERANCE)
            print(
                f"{name:16}{title:16}{found:7.3f} dB" + (f"  (expected {expected:.2f})" if expected else ""), flush=True
            )
    if misses:
        sys.exit(f"{misses} figures are off by more than {TOLERANCE} dB")


if __name__ == "__main__":
    main()
