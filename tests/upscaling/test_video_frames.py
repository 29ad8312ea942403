from fractions import Fraction

import numpy as np
import pytest

import convolt
from convolt.graph.build import placeholder
from convolt.graph.core import Graph
from convolt.runtime.engine import Engine
from convolt.upscaling.ahead import map_ahead
from convolt.upscaling.video.clip import Clip, Tags
from convolt.upscaling.video.conversion import decode, encode, named, plane_inputs
from convolt.upscaling.video.frames import frame_upscaler
from convolt.upscaling.video.pixel_format import (
    BT601,
    BT709,
    BT2020,
    CENTRE,
    LEFT,
    TOP_LEFT,
    YCGCO,
    Coding,
    PixelFormat,
)
from tests.upscaling import networks
from tests.upscaling.networks import difference


def decoded(planes, coding):
    inputs = plane_inputs(coding.format, planes[0].shape)
    return Graph(inputs, {"y": decode(inputs.values(), coding)}).evaluate(named(planes))["y"][0]


def encoded(colour, coding):
    x = placeholder((1, *colour.shape))
    return list(Graph({"x": x}, encode(x, coding)).evaluate({"x": colour[None].astype("f4")}).values())


def clip_of(sides, format="yuv420p"):
    return Clip(sides, PixelFormat.named(format), Tags(), Fraction(25), Fraction(1, 25))


def noise(clip, seed=0):
    random, unit = np.random.default_rng(seed), 1 << clip.format.depth - 8
    shapes = clip.format.shapes(clip.sides)
    return [random.integers(90 * unit, 170 * unit, shape, clip.format.dtype.numpy) for shape in shapes]


def by_way_of_a_picture(upscaler, planes, clip, result):
    picture = decoded(planes, clip.coding).transpose(1, 2, 0)
    large = upscaler(np.rint(65535 * picture).astype("u2"), height=result.sides[0], width=result.sides[1])
    return encoded(large.transpose(2, 0, 1) / 65535, result.coding)


@pytest.fixture
def kernels(monkeypatch):
    """The labels of each launch's."""
    launch, labels = Engine.launch, []

    def spy(engine, inputs):
        labels.append([each.launch.label for each in engine.plan([x.shape for x in inputs]).launches])
        return launch(engine, inputs)

    monkeypatch.setattr(Engine, "launch", spy)
    return labels


@pytest.mark.parametrize(
    ("format", "matrix", "is_full", "red"),
    [
        ("yuv444p", BT601, False, [81, 90, 240]),
        ("yuv444p", BT709, False, [63, 102, 240]),
        ("yuv444p", BT601, True, [76, 85, 255]),
        ("yuv444p10le", BT709, False, [250, 409, 960]),
        ("yuv444p10le", BT2020, False, [294, 387, 960]),
        ("yuv444p", YCGCO, True, [64, 64, 255]),
        ("gbrp12le", 0, True, [0, 0, 4095]),
    ],
)
def test_red_has_its_usual_samples(format, matrix, is_full, red):
    coding, colour = Coding(PixelFormat.named(format), matrix, is_full, LEFT), np.eye(3)[0].reshape(3, 1, 1)
    planes = encoded(colour, coding)
    assert [plane.item() for plane in planes] == red and difference(decoded(planes, coding), colour) < 0.005


@pytest.mark.parametrize(
    ("format", "siting", "down", "across"),
    [
        ("yuv420p16le", LEFT, 0.5, 0),
        ("yuv420p16le", CENTRE, 0.5, 0.5),
        ("yuv420p16le", TOP_LEFT, 0, 0),
        ("yuv420p16le", 5, 1, 0),
        ("yuv422p16le", LEFT, 0, 0),
        ("yuv410p16le", CENTRE, 1.5, 1.5),
    ],
)
def test_chroma_lies_at_its_sites(format, siting, down, across):
    """Both filters leave a ramp as it is, so any shift shows."""
    coding, (y, x) = Coding(PixelFormat.named(format), BT709, True, siting), np.indices((19, 21))
    steps = coding.format.steps
    rows, columns = np.indices(coding.format.shapes((19, 21))[1])
    sites = steps[0] * rows + down, steps[1] * columns + across
    planes = [np.full((19, 21), 30000, "u2"), *((30000 + 200 * each).astype("u2") for each in sites)]
    dense = Coding(PixelFormat("yuv", 16), BT709, True, siting)
    colour = decoded([planes[0], *((30000 + 200 * each).astype("u2") for each in (y, x))], dense)
    assert difference(decoded(planes, coding)[:, 4:-4, 4:-4], colour[:, 4:-4, 4:-4]) < 1e-5
    for found, wanted in zip(encoded(colour, coding), planes, strict=True):
        assert np.array_equal(found[1:-1, 1:-1], wanted[1:-1, 1:-1])


def test_one_program_converts_and_upscales_on_every_device(device, kernels, tmp_path):
    model, clip = networks.of_any_size(tmp_path / "net.onnx"), clip_of((21, 30))
    result, frames = clip.remade((42, 60), clip.format), [noise(clip, seed) for seed in range(8)]
    upscale = frame_upscaler(convolt.Upscaler(model, device=device.info.id), clip, result)
    results = list(map_ahead(upscale, frames, 3))  # all are held, so none may share its memory
    assert kernels == [["conv 3x3 3>12", "map", "map", "map"]] * 8
    reference = convolt.Upscaler(model, device="cpu")
    for planes, found in zip(frames, results, strict=True):
        assert max(map(difference, found, by_way_of_a_picture(reference, planes, clip, result))) <= 1


@pytest.mark.parametrize(
    ("network", "format", "options", "sides", "is_fused"),
    [
        ("of_any_size", "yuv420p10le", {"tile": 10}, (78, 86), True),
        ("u_net", "yuv411p", {"tile": 12}, (39, 43), True),
        ("of_one_size", "yuv420p10le", {}, (78, 86), False),
        ("of_any_size", "yuva420p10le", {}, (90, 95), True),
        ("of_any_size", "yuv420p10le", {"tile": 10}, (50, 56), False),
        ("of_any_size", "gray10le", {"tta": True}, (78, 86), False),
        ("globally_pooled", "yuv420p10le", {"tile": 10}, (39, 43), False),
    ],
)
def test_tiles_passes_and_resizes_give_what_a_picture_gets(
    kernels, tmp_path, network, format, options, sides, is_fused
):
    model, clip = getattr(networks, network)(tmp_path / "net.onnx"), clip_of((39, 43), format)
    upscaler, result = convolt.Upscaler(model, device="cpu", **options), clip.remade(sides, clip.format)
    found = frame_upscaler(upscaler, clip, result)(noise(clip))
    assert all(labels == kernels[0] for labels in kernels) == is_fused
    assert len(kernels) > 1 or not options
    assert max(map(difference, found, by_way_of_a_picture(upscaler, noise(clip), clip, result))) <= 1
