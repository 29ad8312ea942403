"""The code that rebuilds the built-in model."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import convolt

torch = pytest.importorskip("torch")

from training import export, jpeg, network  # noqa: E402

SAMPLE = Image.open(Path(__file__).parents[1] / "examples/sample.png").crop((230, 10, 294, 74))
PLANES = torch.tensor(np.asarray(SAMPLE)).permute(2, 0, 1)[None].float()


@pytest.mark.parametrize(("quality", "is_subsampled"), [(30, True), (60, False)])
def test_the_imitation_of_jpeg_is_close_to_libjpeg(quality, is_subsampled):
    SAMPLE.save(file := io.BytesIO(), "JPEG", quality=quality, subsampling=2 * is_subsampled)
    found = jpeg.round_trip(PLANES, torch.tensor([quality]), torch.tensor([is_subsampled]))[0].permute(1, 2, 0).numpy()
    expected = np.asarray(Image.open(file), np.float32)
    assert np.abs(found - expected).mean() < 0.15 * np.abs(np.asarray(SAMPLE) - expected).mean()


def test_the_file_computes_the_set_that_noise_picks_and_keeps_flat_colours_with_any_weights(tmp_path):
    torch.manual_seed(0)
    initial = network.Weights.initial(torch.device("cpu"))
    sets = [network.Weights._make(each + 0.02 * torch.randn_like(each) for each in initial) for _ in range(2)]
    export.export(sets, tmp_path / "model.onnx")
    model, picture = convolt.load(tmp_path / "model.onnx", device="cpu", precision="fp32"), PLANES / 255
    expected = network.enlarge(sets[-1], picture).numpy()
    assert np.abs(model(picture.numpy(), np.array(-1)) - expected).max() < 0.005 * np.abs(expected).max()
    assert np.abs(model(np.full(picture.shape, 0.7, np.float32), np.array(-1)) - 0.7).max() < 1e-5
