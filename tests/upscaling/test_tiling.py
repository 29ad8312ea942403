"""What is worked out from a graph, and the tiles that follow from it."""

import copy
import threading
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.helper import make_node
from PIL import Image

import convolt
from benchmarks.networks import NETWORKS
from convolt import Upscaler
from convolt.formats import read_network
from convolt.runtime.engine import Engine
from convolt.scalar.dtypes import DType
from convolt.upscaling import devices, geometry, pixels, pooling, reach
from tests.support import psnr
from tests.upscaling import networks
from tests.upscaling.networks import difference, noise


@pytest.fixture
def plans(monkeypatch):
    """The shape of the picture and the plan, for each submission."""
    seen, launch = [], Engine.launch

    def recorded(engine, inputs):
        seen.append((inputs[0].shape, engine.plan([x.shape for x in inputs])))
        return launch(engine, inputs)

    monkeypatch.setattr(Engine, "launch", recorded)
    return seen


@pytest.fixture
def pretend(monkeypatch, cpu):
    """Makes every name open a CPU with these traits."""

    def pretend(span_bytes=cpu.limits.span_bytes, **info):
        def open_device(name, threads):
            device = copy.copy(cpu)
            device.info, device.limits = replace(cpu.info, id=name, **info), replace(cpu.limits, span_bytes=span_bytes)
            return device

        monkeypatch.setattr(devices, "open_device", open_device)

    return pretend


def footprint(path):
    network = read_network(path, path.read_bytes())
    found = geometry.measure(network)
    graph = pixels.wrap(network, found, 3, DType.U8, DType.U8)
    poolings = pooling.find_poolings(graph)
    distance = reach.reach(graph.inputs["picture"], graph.outputs["result"], found, poolings)
    return found.channels, found.scale, found.margin, found.multiple, distance, len(poolings)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("ncnn/models-cunet/scale2.0x_model.param", (3, 2, 18, 2, 19, 4)),
        ("ncnn/models-cunet/noise2_model.param", (3, 1, 28, 4, 31, 4)),
        ("ncnn/realesrgan/realesr-animevideov3-x2.param", (3, 2, 0, 1, 19, 0)),
        ("ncnn/realesrgan/realesr-animevideov3-x4.param", (3, 4, 0, 1, 18, 0)),
        ("onnx/upconv_7_art_scale2.0x.onnx", (3, 2, 7, 1, 7, 0)),
        ("onnx/espcn_x3.onnx", (1, 3, 0, 1, 5, 0)),
    ],
)
def test_channels_scale_margin_multiple_reach_and_poolings_come_from_the_graph(corpus, path, expected):
    assert footprint(corpus / "models" / path) == expected


@pytest.mark.parametrize(
    ("build", "like", "scale", "margin", "multiple"),
    [
        (networks.u_net, networks.u_net, 1, 2, 2),
        (networks.pooled_and_resized, networks.pooled_and_resized, 2, 0, 4),
        (networks.of_any_size, networks.of_any_size, 2, 1, 1),
        (networks.of_one_size, networks.of_any_size, 2, 1, 1),
        (networks.channels_last, networks.of_any_size, 2, 1, 1),
        (networks.globally_pooled, networks.globally_pooled, 1, 1, 1),
    ],
)
def test_a_network_runs_at_any_size_whole_or_in_tiles(tmp_path, build, like, scale, margin, multiple):
    model = onnx.load(like(tmp_path / "oracle.onnx"))
    for axis in model.graph.input[0].type.tensor_type.shape.dim[2:]:
        axis.dim_param = "?"
    oracle, path = onnxruntime.InferenceSession(model.SerializeToString()), build(tmp_path / "model.onnx")
    whole, tiled = (Upscaler(path, device="cpu", tile=tile) for tile in (None, 9))
    for height, width in [(1, 1), (3, 40), (47, 34)]:
        picture = (noise(height, width, 3) * np.linspace(1, 0.2, width)[:, None]).astype(np.uint8)
        padded = np.pad(picture, [*((margin, margin + -n % multiple) for n in (height, width)), (0, 0)], "edge")
        ((y,),) = oracle.run(None, {"x": padded.transpose(2, 0, 1)[None] / np.float32(255)})
        expected = np.rint(255 * y.clip(0, 1).transpose(1, 2, 0)[: scale * height, : scale * width])
        assert difference(whole(picture, scale), expected) <= 1 and difference(tiled(picture, scale), expected) <= 1


@pytest.mark.sample(lambda name: name == "vgg7")
@pytest.mark.parametrize("name", NETWORKS)
def test_tiles_leave_no_seams(tmp_path, plans, name):
    NETWORKS[name](np.random.default_rng(0)).write(tmp_path / name)
    picture, path = noise(91, 87, 4) * (noise(91, 87, 1) > 99), tmp_path / f"{name}.onnx"
    whole, tiled = (Upscaler(path, device="cpu", tile=tile) for tile in (None, 32))
    whole, tiled = whole(picture, whole.scale), tiled(picture, tiled.scale)
    assert len(plans) == 1 + 9 and difference(tiled, whole) <= 1 and psnr(tiled, whole) > 70


def test_cunet_in_small_tiles_agrees_with_whole(corpus):
    picture = np.asarray(Image.open(corpus / "images/set14/img_013_SRF_2_LR.png").convert("RGB"))[1:]
    model = corpus / "models/ncnn/models-cunet"
    whole, tiled = (convolt.upscale(picture, 2, model, device="cpu", tile=tile) for tile in (None, 128))
    assert difference(tiled, whole) <= 3 and psnr(tiled, whole) >= 55


def test_a_model_with_global_pooling_runs_whole_where_it_fits(tmp_path, plans, pretend):
    path, picture = networks.globally_pooled(tmp_path / "model.onnx"), noise(700, 60, 3)
    whole = convolt.upscale(picture, 1, path, device="cpu")
    assert [shape for shape, _ in plans] == [picture.shape]
    pretend(memory=2 << 20)
    assert difference(convolt.upscale(picture, 1, path), whole) <= 1 and len(plans) > 4


@pytest.mark.parametrize(
    ("traits", "cost", "most"),
    [
        ({"memory": 1 << 20}, lambda plan: sum(plan.nbytes.values()), 1 << 18),
        ({"span_bytes": 50_000}, lambda plan: max(plan.nbytes.values()), 50_000),
        ({"kind": "integrated"}, lambda plan: sum(each.flops for each in plan.launches), 10**6),
    ],
)
def test_tiles_fit_the_memory_the_limits_and_the_time_of_a_device(
    tmp_path, monkeypatch, plans, pretend, traits, cost, most
):
    path, picture = networks.of_any_size(tmp_path / "model.onnx"), noise(200, 150, 3)
    whole = convolt.upscale(picture, 2, path, device="cpu")
    pretend(**traits)
    monkeypatch.setattr("convolt.upscaling.tiling._INTEGRATED_FLOPS", 10**6)
    assert np.array_equal(convolt.upscale(picture, 2, path), whole)
    first, *tiles = (cost(plan) for _, plan in plans)
    assert first > most >= max(tiles)


@pytest.mark.sample(lambda gpu: gpu in ("vulkan", "cuda"))
def test_tiles_still_fit_after_an_overflow_of_fp16(tmp_path, monkeypatch, plans, gpu):
    nodes = [make_node("Conv", ["x", "up"], ["huge"]), make_node("Conv", ["huge", "down"], ["y"])]
    weights = {"up": np.full((16, 3, 1, 1), 60_000, "f4"), "down": np.full((3, 16, 1, 1), 2.0**-22, "f4")}
    path, picture = networks.save(tmp_path / "model.onnx", nodes, weights), noise(60, 50, 3)
    monkeypatch.setattr(gpu, "limits", replace(gpu.limits, span_bytes=60 * 50 * 16 * 2))
    with pytest.warns(convolt.PrecisionWarning):
        result = convolt.upscale(picture, 1, path, device=gpu.info.id)
    assert difference(result[..., 0], picture.sum(2) * 60_000 * 16 * 2.0**-22) <= 0.51 and len(plans) > 2


def test_a_model_that_sees_everything_is_tiled_only_with_a_warning(tmp_path):
    path = networks.save(
        tmp_path / "model.onnx",
        [make_node("ReduceMean", ["x"], ["row"], axes=[3]), make_node("Mean", ["x", "row"], ["y"])],
    )
    with pytest.warns(RuntimeWarning, match="seams may show"):
        assert convolt.upscale(noise(4, 200, 3), 1, path, device="cpu", tile=50).shape == (4, 200, 3)


def test_several_devices_work_on_one_picture_at_once(tmp_path, monkeypatch, pretend):
    pretend()
    together, used, launch = threading.Barrier(2, timeout=60), set(), Engine.launch

    def meeting(engine, inputs):
        used.add(engine.device.info.id)
        together.wait()
        return launch(engine, inputs)

    monkeypatch.setattr(Engine, "launch", meeting)
    picture = noise(20, 20, 3)
    result = convolt.upscale(picture, 2, networks.nearest(tmp_path / "model.onnx"), device="one, two", tile=10)
    assert used == {"one", "two"} and np.array_equal(result, networks.doubled(picture))


@pytest.mark.parametrize(
    ("node", "shape", "message"),
    [
        (make_node("Relu", ["x"], ["y"]), (1, 8), r"its input is float32 of shape \(1, 8\)"),
        (make_node("Concat", ["x", "x"], ["y"], axis=1), (1, 3, 8, 8), "does not give one picture of 3 channels"),
        (make_node("Transpose", ["x"], ["y"], perm=[0, 1, 3, 2]), (1, 3, 8, 8), "not a whole multiple"),
        (make_node("GlobalAveragePool", ["x"], ["y"]), (1, 3, 8, 8), "not a whole multiple"),
        (make_node("MaxPool", ["x"], ["y"], kernel_shape=[2, 2], strides=[2, 2]), (1, 3, 8, 8), "not a whole multiple"),
    ],
)
def test_another_kind_of_model_is_refused(tmp_path, node, shape, message):
    with pytest.raises(convolt.ModelError, match=message):
        Upscaler(networks.save(tmp_path / "model.onnx", [node], shape=shape), device="cpu")
