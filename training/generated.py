"""Pictures that are made up: text, shapes, and collages of cut-out photos."""

import math
import string
from collections.abc import Sequence
from pathlib import Path
from random import Random

from PIL import Image, ImageDraw, ImageFont

_OVERSAMPLING = 4
_LETTERS = (
    6 * "etaoinshr" + 2 * string.ascii_lowercase + string.ascii_uppercase + string.digits + ".,:-()/&%" + 24 * " "
)


def colour(random: Random) -> tuple[int, ...]:
    return random.choice([(0, 0, 0), (255, 255, 255), *(tuple(random.randbytes(3)) for _ in range(3))])


def text(random: Random, side: int, fonts: Sequence[Path]) -> Image.Image:
    """Hinted as on a screen, or smooth as in a scan."""
    times, paper = random.choice([1, 2, _OVERSAMPLING]), colour(random)
    page, top = Image.new("RGB", (side * times,) * 2, paper), 0
    while top < page.height:
        size, ink = round(times * 11 * 4 ** random.random() ** 1.5), colour(random)
        font, line = ImageFont.truetype(random.choice(fonts), size), "".join(random.choices(_LETTERS, k=50))
        ImageDraw.Draw(page).text((0, top), line, tuple(255 - n for n in paper) if ink == paper else ink, font)
        top += round(size * 1.15)
    return page.resize((side, side), Image.Resampling.BOX)


def shapes(random: Random, side: int, textures: Sequence[Image.Image]) -> Image.Image:
    """Ellipses, polygons and gratings that hide one another, filled with colours or with washed-out photos."""
    full = side * _OVERSAMPLING
    page, is_textured = Image.new("RGB", (full, full), colour(random)), random.random() < 0.7
    for radius in sorted((full * 0.05 * 12 ** random.random() for _ in range(14)), reverse=True):
        mask, paint = Image.new("L", page.size), Image.new("RGB", page.size, colour(random))
        _draw_shape(random, ImageDraw.Draw(mask), full / 2, radius)
        if is_textured:
            paint = Image.blend(paint, random.choice(textures).resize(page.size), random.uniform(0.3, 0.9))
        shift = (random.uniform(-0.4, 0.4) * full, random.uniform(-0.4, 0.4) * full)
        page.paste(
            paint, mask=mask.rotate(random.choice([random.uniform(0, 360), random.gauss(0, 6)]), translate=shift)
        )
    return page.resize((side, side), random.choice([Image.Resampling.BICUBIC, Image.Resampling.HAMMING]))


def _draw_shape(random: Random, draw: ImageDraw.ImageDraw, centre: float, radius: float) -> None:
    low, high, narrowing = centre - radius, centre + radius, radius * random.uniform(0, 0.8)
    width = round(_OVERSAMPLING * 5 ** random.random())
    match random.randrange(4):
        case 0:
            draw.ellipse((low + narrowing, low, high - narrowing, high), random.choice([255, None]), 255, width)
        case 1:
            draw.polygon([(random.uniform(low, high), random.uniform(low, high)) for _ in range(4)], 255)
        case 2:
            x, pitch, growth = low, width + _OVERSAMPLING * random.uniform(2.5, 9), random.uniform(1, 1.05)
            while x < high:
                draw.line((x, low, centre + (x - centre) * (1 - narrowing / radius / 3), high), 255, width)
                x, pitch = x + pitch, pitch * growth
        case 3:
            for ring in range(0, math.ceil(radius), width + _OVERSAMPLING * random.randint(3, 9)):
                draw.ellipse((low + ring, low + ring, high - ring, high - ring), None, 255, width)


def collage(random: Random, backdrop: Image.Image, cut_outs: Sequence[Image.Image]) -> Image.Image:
    """The first cut-out goes on top, in the middle."""
    page = backdrop.resize((round(backdrop.width * random.uniform(1.1, 1.5)),) * 2)
    for each in reversed(cut_outs):
        stray = 0 if each is cut_outs[0] else page.width // 2
        corner = tuple((page.width - n) // 2 + random.randint(-stray, stray) for n in each.size)
        page.paste(each, corner, each)
    return page.resize(backdrop.size, Image.Resampling.LANCZOS)
