"""Real models against ncnn. With --all-models, every one runs on every device."""

import ast
from dataclasses import dataclass

import numpy as np
import pytest
from PIL import Image

import convolt
from convolt.formats.ncnn.layers import HEADS
from convolt.formats.ncnn.param import parse
from tests.formats.ncnn.harness import relative_error, run_ncnn, write_model

TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2}


@dataclass(frozen=True)
class Use:
    """What a model is given: a photo at a size, as `(pixel - mean) * scale`."""

    photo: str
    size: tuple
    mean: tuple = (0, 0, 0)
    scale: float = 1
    is_bgr: bool = False

    def picture(self, corpus):
        with Image.open(corpus / "images" / "photos" / f"{self.photo}.png") as image:
            pixels = np.asarray(image.convert("RGB").resize(self.size[::-1], Image.Resampling.BILINEAR), "f4")
        pixels = (pixels[..., ::-1] if self.is_bgr else pixels) - np.array(self.mean, "f4")
        return pixels.transpose(2, 0, 1)[None] * np.float32(self.scale)


SMALL, PADDED = Use("chelsea", (24, 32), scale=1 / 255), Use("chelsea", (64, 76), scale=1 / 255)
FACE = Use("astronaut", (112, 112))
MODELS = {
    "squeezenet_v1.1.param": Use("chelsea", (227, 227), (104, 117, 123), is_bgr=True),
    "mobilefacenet.param": FACE,
    "ultraface_RFB-320.param": Use("astronaut", (240, 320), (127,) * 3, 1 / 128),
    "nanodet_m.param": Use("astronaut", (320, 320), (103.53, 116.28, 123.675), 1 / 57.5, is_bgr=True),
    "FastestDet.param": Use("astronaut", (352, 352), scale=1 / 255, is_bgr=True),
    "styletransfer_candy.param.bin": Use("coffee", (48, 64)),
    **{f"realesrgan/realesr-animevideov3-x{factor}.param": SMALL for factor in (2, 4)},
    **{f"models-cunet/{name}_model.param": PADDED for name in ("noise0_scale2.0x", "noise2", "scale2.0x")},
    **{
        f"models-upconv_7_{style}/{noise}scale2.0x_model.param": SMALL
        for style in ("anime_style_art_rgb", "photo")
        for noise in ("", "noise1_")
    },
}
INT8_MODEL = "mobilefacenet-int8.param"
SAMPLE_ON_GPUS = "models-upconv_7_photo/scale2.0x_model.param", "fp16"

GRAPHS = """
    FastestDet alexnet blazeface efficientnet_b0 efficientnetv2_b0 googlenet googlenet_int8 mnasnet mobilenet
    mobilenet_int8 mobilenet_ssd mobilenet_ssd_int8 mobilenet_v2 mobilenet_v3 mobilenet_yolo mobilenetv2_yolov3
    nanodet_m proxylessnasnet regnety_400m resnet18 resnet18_int8 resnet50 resnet50_int8 shufflenet shufflenet_v2
    squeezenet squeezenet_int8 squeezenet_ssd squeezenet_ssd_int8 vgg16 vgg16_int8 vision_transformer
    yolo-fastest-1.1 yolo-fastestv2 yolov4-tiny
"""
SAMPLE_OF_GRAPHS = ["blazeface"]
UNDECLARED_SIDES = {"FastestDet": 352, "vision_transformer": 384}


def pytest_generate_tests(metafunc):
    """What is outside the sample is not collected, since CI counts a skip as a failure."""
    is_all = metafunc.config.getoption("--all-models", False)
    runs = [(name, precision) for name in MODELS for precision in TOLERANCES]
    if metafunc.function is test_models_match_ncnn:  # a CPU computes in fp32 at either precision
        metafunc.parametrize(("name", "precision"), runs if is_all else runs[::2])
    elif metafunc.function is test_models_match_ncnn_on_a_gpu:
        metafunc.parametrize(("name", "precision"), runs if is_all else [SAMPLE_ON_GPUS])
    elif metafunc.function is test_the_int8_model_gives_the_same_top_result:
        metafunc.parametrize("everywhere", [is_all])
    elif metafunc.function is test_graphs_match_ncnn_with_invented_weights:
        metafunc.parametrize("name", GRAPHS.split() if is_all else SAMPLE_OF_GRAPHS)


@pytest.fixture(scope="module")
def folder(corpus):
    return corpus / "models" / "ncnn"


def both_results(path, x, device, precision=None, outputs=None, packs=True):
    """Pairs of ours and ncnn's."""
    with convolt.load(path, device, precision, outputs=outputs) as model:
        inputs = {model.inputs[0].name: x}
        results = model.run(inputs)
        assert precision in (None, model.precision)
    return list(zip(results.values(), run_ncnn(path, inputs, results, packs).values(), strict=True))


def check(pairs, tolerance, record_property):
    error = max(relative_error(*pair) for pair in pairs)
    record_property("error", float(error))
    assert error <= tolerance


def test_the_lists_cover_the_corpus(folder):
    found = {str(path.relative_to(folder)) for path in folder.rglob("*.param*")}
    assert found == {*MODELS, INT8_MODEL, *(f"graphs-without-weights/{name}.param" for name in GRAPHS.split())}


def test_models_match_ncnn(name, precision, corpus, folder, record_property):
    pairs = both_results(folder / name, MODELS[name].picture(corpus), "cpu", precision)
    check(pairs, TOLERANCES[precision], record_property)


def test_models_match_ncnn_on_a_gpu(name, precision, gpu, corpus, folder, record_property):
    pairs = both_results(folder / name, MODELS[name].picture(corpus), gpu.info.id, precision)
    check(pairs, TOLERANCES[precision], record_property)


def test_the_int8_model_gives_the_same_top_result(everywhere, corpus, folder, record_property):
    path, x = folder / INT8_MODEL, FACE.picture(corpus)
    (usual,) = run_ncnn(path, {"data": x}, ["fc1_fc1_scale"]).values()
    for device in [info.id for info in convolt.devices()] if everywhere else ["cpu"]:
        ((result, expected),) = both_results(path, x, device, packs=False)
        record_property(device, float(relative_error(result, expected)))
        assert result.argmax() == expected.argmax() == usual.argmax()


def test_a_batch_of_photos_is_classified(corpus, folder):
    uses = [Use(photo, (227, 227), (104, 117, 123), is_bgr=True) for photo in ("chelsea", "coffee")]
    model = convolt.load(folder / "squeezenet_v1.1.bin", "cpu")
    assert model.precision == "fp16"
    assert model(np.concatenate([use.picture(corpus) for use in uses])).argmax(1).tolist() == [285, 967]


def test_graphs_match_ncnn_with_invented_weights(name, corpus, folder, tmp_path, record_property):
    text = (folder / "graphs-without-weights" / f"{name}.param").read_text()
    path, entries = write_model(tmp_path / "graph.param", text), parse(text.encode())
    is_detector, is_int8 = any(entry.kind in HEADS for entry in entries), name.endswith("int8")
    outputs = cut_before_heads(path) if is_detector else None
    if entries[-1].kind == "Softmax":  # which saturates on such weights, and would hide errors
        outputs = [*entries[-1].inputs, *entries[-1].outputs]
    side = UNDECLARED_SIDES.get(name) or entries[0].values[0]
    x = Use("coffee", (side, side), (127,) * 3, 1 / 64).picture(corpus)
    pairs = both_results(path, x, "cpu", "fp32", outputs, packs=not is_int8)
    if not is_int8:
        check(pairs, TOLERANCES["fp32"], record_property)
    elif is_detector:  # it has no top result, and flipped roundings spread: as they do between ncnn's own layouts
        packed = run_ncnn(path, {"data": x}, outputs).values()
        spread = max(relative_error(y, expected) for y, (_, expected) in zip(packed, pairs, strict=True))
        check(pairs, max(2 * spread, TOLERANCES["fp32"]), record_property)
    else:
        assert all(result.argmax() == expected.argmax() for result, expected in pairs)
    path.with_suffix(".bin").unlink()  # they come to gigabytes


def cut_before_heads(path):
    with pytest.raises(convolt.ModelError, match="detection heads are not supported") as refusal:
        convolt.load(path, "cpu")
    return ast.literal_eval(str(refusal.value).partition("outputs=")[2])
