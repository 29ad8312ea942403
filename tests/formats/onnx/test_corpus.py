"""The corpus's ONNX models against ONNX Runtime: all on the CPU, a sample elsewhere, or with --all-models all."""

import numpy as np
import pytest
from PIL import Image

import convolt
from tests.formats.onnx.models import reference, rms_error

TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2}
IMAGENET = 255 * np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
#: (height, width, bands, mean, divisor)
INPUTS = {
    "espcn_x3": (224, 224, "L", 0, 255),
    "mnist": (28, 28, "L", 0, 255),
    "shufflenet-v2-12-int8": (224, 224, "RGB", *IMAGENET),
    "ultraface_RFB-320": (240, 320, "RGB", 127, 128),
    "upconv_7_art_scale2.0x": (156, 156, "RGB", 0, 255),
    "yunet_n_dynamic": (160, 192, "BGR", 0, 1),
    "yunet_n_qdq": (96, 96, "BGR", 0, 1),  # where the best anchor leads by several steps, so that there is no tie
}
QUANTIZED = ["shufflenet-v2-12-int8", "yunet_n_qdq"]
SAMPLE = {("mnist", "fp16")}


def picture(corpus, photo, name):
    height, width, bands, mean, divisor = INPUTS[name]
    image = Image.open(corpus / f"images/photos/{photo}.png").convert("L" if bands == "L" else "RGB")
    pixels = np.atleast_3d(image.resize((width, height)))[..., :: -1 if bands == "BGR" else 1]
    return ((pixels.astype("f4") - mean) / divisor).astype("f4").transpose(2, 0, 1)[None].copy()


def both_results(corpus, name, photos, device, precision):
    """For each photo, each output's pair of ours and ONNX Runtime's."""
    path = corpus / f"models/onnx/{name}.onnx"
    model = convolt.load(path, device.info.id, precision)
    for photo in photos:
        feeds = {model.inputs[0].name: picture(corpus, photo, name)}
        results = zip(model.run(feeds).items(), reference(path, feeds), strict=True)
        yield {output: (result, expected) for (output, result), expected in results}


def is_sampled(name, precision, device):
    return precision == "fp32" if device == "cpu" else (name, precision) in SAMPLE


def test_every_model_is_listed(corpus):
    assert {path.stem for path in corpus.glob("models/onnx/*.onnx")} == set(INPUTS)


@pytest.mark.sample.with_args(is_sampled)
@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("name", [name for name in INPUTS if name not in QUANTIZED])
def test_a_model_matches_onnx_runtime(corpus, device, name, precision):
    for results in both_results(corpus, name, ["astronaut", "chelsea"], device, precision):
        errors = {output: rms_error(*pair) for output, pair in results.items()}
        assert all(error <= TOLERANCES[precision] for error in errors.values()), errors


@pytest.mark.sample.with_args(is_sampled)
@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("name", ["shufflenet-v2-12-int8"])
def test_a_quantized_classifier_gives_the_same_class(corpus, device, name, precision):
    for results in both_results(corpus, name, ["chelsea", "coffee"], device, precision):
        result, expected = results["output"]
        assert result.argmax() == expected.argmax()


@pytest.mark.sample.with_args(is_sampled)
@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("name", ["yunet_n_qdq"])
def test_a_quantized_detector_finds_the_same_face(corpus, device, name, precision):
    (results,) = both_results(corpus, name, ["astronaut"], device, precision)
    scores = np.concatenate([np.multiply(results[f"cls_{n}"], results[f"obj_{n}"]) for n in (8, 16, 32)], axis=2)
    assert scores[0].argmax() == scores[1].argmax() and scores[0].max() > 0.5
