import json

import numpy as np
import pytest

import convolt
from tests.support import plain_waifu2x, waifu2x_layers, write_waifu2x

MODELS = [
    "legacy_2015_rgb/scale2.0x_model.json",
    "legacy_2015_y/scale2.0x_model.json",
    "upconv_7_art/scale2.0x_model.json",
    "vgg_7_art_rgb/noise1_model.json",
    "vgg_7_art_rgb/scale2.0x_model.json",
    "vgg_7_art_y/noise1_model.json",
    "vgg_7_art_y/scale2.0x_model.json",
]


@pytest.mark.parametrize("name", MODELS)
def test_a_published_model_matches_numpy(corpus, name):
    path = corpus / "models/waifu2x" / name
    model = convolt.load(path, "cpu")
    planes = np.random.default_rng(0).random((model.inputs[0].shape[1], 9, 13), "f4")
    enlarged = planes.repeat(2, 1).repeat(2, 2) if "scale" in name and "upconv" not in name else planes
    result = model(np.pad(enlarged, [(0, 0), (7, 7), (7, 7)], "edge")[None])[0]
    np.testing.assert_allclose(result.clip(0, 1), plain_waifu2x(path, planes), atol=1e-4)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_way_that_the_text_was_saved_makes_no_difference(tmp_path, encoding):
    x, text = np.ones((1, 3, 9, 9), "f4"), json.dumps(waifu2x_layers(), indent="\t").replace("\n", "\r\n")
    (tmp_path / "Saved.JSON").write_bytes(f"\r\n{text}\r\n\r\n".encode(encoding))
    clean = write_waifu2x(tmp_path / "clean.json")
    assert np.array_equal(convolt.load(tmp_path / "Saved.JSON", "cpu")(x), convolt.load(clean, "cpu")(x))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kW": 5}, r'layer 2: "weight" has shape \(8, 8, 3, 3\)'),
        ({"kW": "3"}, '"kW" must be a whole number'),
        ({"dH": 0}, '"dH" must be a whole number'),
        ({"bias": None}, '"bias" has shape'),
        ({"bias": [1, [2]]}, '"bias" must be an array of numbers'),
        ({"bias": [None] * 8}, "not a finite number"),
        ({"bias": [1e39] * 8}, "not a finite number"),
        ({"class_name": "nn.Linear"}, "class 'nn.Linear' is not supported"),
        (waifu2x_layers((4, 8))[0], "layer 2: .* for 4 input channels, not 8"),
    ],
)
def test_a_malformed_layer_is_named(tmp_path, change, message):
    layers = waifu2x_layers()
    layers[1] |= change
    (tmp_path / "model.json").write_text(json.dumps(layers))
    with pytest.raises(convolt.ModelError, match=message):
        convolt.load(tmp_path / "model.json", "cpu")


@pytest.mark.parametrize(
    "data", [b"", b"[]", b"{}", b"[1]", b'[{"kW": 3', b"\xff\x00\x01", b"[" * 100_000], ids=lambda d: str(d[:9])
)
def test_other_json_is_refused(tmp_path, data):
    (tmp_path / "model.json").write_bytes(data)
    with pytest.raises(convolt.ModelError, match=r"model\.json: it is not (valid JSON|a waifu2x model)"):
        convolt.load(tmp_path / "model.json", "cpu")
