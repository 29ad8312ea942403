"""Folders of models, and the named ones."""

import csv
import http.server
import threading

import numpy as np
import pytest

import convolt
from convolt import InputError, ModelError, Upscaler
from convolt.upscaling import official
from convolt.upscaling.models import find_models
from tests.upscaling import networks

ART = "models-upconv_7_anime_style_art_rgb"
GAINS = {"scale2.0x_model": 0.9, "noise1_model": 0.8, "noise2_model": 0.7, "noise2_scale2.0x_model": 0.6}
GAINS["noise3_scale2.0x_model"] = 0.5


@pytest.fixture
def folder(tmp_path):
    """Each model leaves its mark by dimming the picture."""
    for stem, gain in GAINS.items():
        networks.nearest(tmp_path / f"{stem}.onnx", 2 if "scale" in stem else 1, gain)
    return tmp_path


@pytest.fixture
def server(monkeypatch, corpus, empty_cache):
    """Serves the corpus's models on the loopback address."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=corpus / "models/ncnn")

        def log_request(self, *_):
            server.requests.append(self.path)

        def copyfile(self, source, target):
            target.write(source.read()[:: -1 if server.lies else 1])

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.lies, server.home = [], False, empty_cache.parent / "models" / ART
        monkeypatch.setenv("CONVOLT_MODELS_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("noise", "scale", "gain"),
    [(None, 2, 0.9), (1, 2, 0.8 * 0.9), (1, 1, 0.8), (2, 2, 0.6), (2, 1, 0.7), (2, 4, 0.6 * 0.9), (3, 1, 0.5)],
)
def test_noise_and_scale_pick_the_files_of_a_folder(folder, noise, scale, gain):
    result = convolt.upscale(np.full((3, 4, 3), 200, np.uint8), scale, folder, noise, "cpu")
    assert result.shape == (3 * scale, 4 * scale, 3) and (result == round(200 * gain)).all()


def test_a_choice_that_cannot_be_met_is_explained(folder):
    for model, noise, error, message in [
        ("cunett", None, ModelError, "the named models are cunet, upconv7-art, upconv7-photo"),
        (folder, 0, ModelError, r"has no noise0_model, nor noise0_scale2.0x_model \(it has noise1_model, "),
        (folder, 4, InputError, "must be 0, 1, 2 or 3"),
        (folder / "noise1_model.onnx", 1, InputError, "this is not a folder"),
    ]:
        with pytest.raises(error, match=message):
            Upscaler(model, noise, "cpu")
    with pytest.raises(InputError, match="only denoises, so it needs a noise level"):
        convolt.upscale(networks.noise(3, 3), 1, folder, device="cpu")


def test_the_table_of_downloads_is_the_official_one(corpus):
    with (corpus / "waifu2x-downloads.tsv").open() as file:
        expected = {row["path"]: [int(row["bytes"]), row["sha256"]] for row in csv.DictReader(file, delimiter="\t")}
    families = official.FAMILIES.values()
    assert {f"models/{each.folder}/{name}": x for each in families for name, x in each.files.items()} == expected


def test_a_named_model_is_downloaded_once_and_again_if_it_is_damaged(server, corpus):
    def locate():
        models = find_models("upconv7-art", 1)
        return models.locate(*models.first(enlarges=True))

    weights = locate().with_suffix(".bin")
    assert locate().parent == server.home
    assert server.requests == [f"/{ART}/noise1_scale2.0x_model.{suffix}" for suffix in ("param", "bin")]
    weights.write_bytes(bytes(weights.stat().st_size))
    locate()
    assert (
        len(server.requests) == 3 and weights.read_bytes() == (corpus / "models/ncnn" / ART / weights.name).read_bytes()
    )


def test_a_download_that_is_not_the_official_file_is_not_kept(server):
    server.lies = True
    with pytest.raises(ModelError, match="wrong SHA-256"):
        convolt.upscale(networks.noise(3, 3), model="upconv7-art", device="cpu")
    with pytest.raises(ModelError, match="the server answered 404"):
        convolt.upscale(networks.noise(3, 3), model="upconv7-art", noise=3, device="cpu")
    assert not list(server.home.iterdir())


def test_offline_the_error_says_where_to_put_the_files(server, corpus):
    server.shutdown()
    server.socket.close()
    server.socket = type(server.socket)()
    server.socket.bind(server.server_address)  # it keeps the port, but does not listen
    with pytest.raises(ModelError, match=rf"cannot be reached\); put http.*param and http.*bin into .*{ART}$"):
        convolt.upscale(networks.noise(3, 3), model="upconv7-art", device="cpu")
    for path in (corpus / "models/ncnn" / ART).glob("scale*"):
        (server.home / path.name).write_bytes(path.read_bytes())
    assert find_models("upconv7-art", None).locate("scale2.0x_model") == server.home / "scale2.0x_model.param"
