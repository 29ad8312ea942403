"""`hf://` paths, against a stand-in for the Hub on the loopback interface."""

import hashlib
import os
import pickle
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import onnx
import pytest
from huggingface_hub import constants
from onnx import helper
from PIL import Image
from typer.testing import CliRunner

import convolt
from convolt import ModelError
from convolt.cli import app
from convolt.runtime.hub import HubFile
from tests.support import onnx_model, write_waifu2x

X = np.float32([1, 2, 3])


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        _, owner, repo, _, revision, name = (unquote(part) for part in self.path.split("/", 5))
        commit = self.server.branches.get(revision, revision)
        data = self.server.commits.get(commit, {}).get(name)
        if f"{owner}/{repo}" != "me/net":
            status, headers = 401, {"X-Error-Code": "GatedRepo" if repo == "gated" else "RepoNotFound"}
        elif data is None:
            status, headers = (
                404,
                {"X-Error-Code": "EntryNotFound" if commit in self.server.commits else "RevisionNotFound"},
            )
        else:
            status, headers = 200, {"X-Repo-Commit": commit, "ETag": hashlib.sha256(data).hexdigest()}
        body = data if status == 200 else b""
        self.send_response(status)
        for header in {**headers, "Content-Length": len(body)}.items():
            self.send_header(*header)
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *arguments):
        pass


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.branches, self.commits = {}, {}
        self.address = f"http://127.0.0.1:{self.server_port}"

    def push(self, files, branch="main"):
        commit = self.branches[branch] = f"{len(self.commits):040x}"
        self.commits[commit] = files
        return commit


@pytest.fixture
def hub(tmp_path, monkeypatch, empty_cache):
    with Hub() as server:
        settings = {
            "HUGGINGFACE_CO_URL_TEMPLATE": server.address + "/{repo_id}/resolve/{revision}/{filename}",
            "ENDPOINT": server.address,
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def scaling(factor, location="data/weights"):
    """The files of a model in the folder "onnx", whose weights lie in a file of their own."""
    model = onnx_model([helper.make_node("Mul", ["x", "w"], ["y"])], {"x": [3]}, {"w": np.full(3, factor, "f4")})
    (weights,) = model.graph.initializer
    data = weights.raw_data
    onnx.external_data_helper.set_external_data(weights, location)
    weights.ClearField("raw_data")
    return {"onnx/model.onnx": model.SerializeToString(), "onnx/data/weights": data}


def factor_of(revision=""):
    return convolt.load(f"hf://me/net{revision}/onnx/model.onnx", "cpu")(X)[0]


def test_a_model_comes_with_its_external_data_at_the_revision_asked_for(hub):
    first = hub.push(scaling(2))
    hub.push(scaling(5), "refs/pr/1")
    assert factor_of() == 2
    hub.push(scaling(3))  # only the weights differ
    assert [factor_of(revision) for revision in ("", f"@{first}", "@refs/pr/1")] == [3, 2, 5]


def test_a_pickled_model_keeps_its_commit_on_a_machine_that_has_not_fetched_it(hub, tmp_path):
    hub.push(scaling(2))
    pickled = pickle.dumps(convolt.load("hf://me/net/onnx/model.onnx", "cpu"))
    hub.push(scaling(3))
    script = """import multiprocessing, pickle, sys
with multiprocessing.get_context("spawn").Pool(1) as pool:
    print(pool.apply(pickle.load(sys.stdin.buffer), [[1.0, 2, 3]]))"""
    settings = {"HF_HOME": str(tmp_path / "other"), "HF_ENDPOINT": hub.address, "HF_HUB_DISABLE_TELEMETRY": "1"}
    settings |= {"HF_HUB_CACHE": str(tmp_path / "other/hub"), "HF_HUB_OFFLINE": "0"}
    printed = subprocess.check_output([sys.executable, "-c", script], input=pickled, env=os.environ | settings)
    assert printed.strip() == b"[2. 4. 6.]"


def test_warm_caches_need_neither_the_hub_nor_onnx(hub, tmp_path):
    hub.push(scaling(2))
    factor_of()
    hub.commits.clear()
    script = """import sys, convolt
print(convolt.load("hf://me/net/onnx/model.onnx", "cpu")([1.0, 2, 3]), "onnx" in sys.modules)"""
    settings = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub"), "HF_ENDPOINT": hub.address}
    printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ | settings, text=True)
    assert printed == "[2. 4. 6.] False\n"


@pytest.mark.parametrize(
    ("name", "side"), [("v1.2.param", "v1.2.bin"), ("a.param.bin", "a.bin"), ("a.bin", "a.param.bin")]
)
def test_either_file_of_an_ncnn_model_brings_the_other_from_the_same_commit(hub, name, side):
    hub.push({f"ncnn/{name}": b"one", f"ncnn/{side}": b"other"})
    file = HubFile(f"hf://me/net/ncnn/{name}")
    hub.push({f"ncnn/{name}": b"one", f"ncnn/{side}": b"newer"})
    file.fetch_side_files(b"one")
    assert (file.path.parent / side).read_bytes() == b"other"


def test_commands_take_addresses(hub, tmp_path):
    hub.push({"m.json": write_waifu2x(tmp_path / "m.json").read_bytes()})
    Image.new("RGB", (9, 8)).save(tmp_path / "in.png")
    upscale = ["upscale", str(tmp_path / "in.png"), "-o", str(tmp_path / "out.png"), "--model"]
    for command in (upscale, ["inspect"]):
        CliRunner().invoke(app, [*command, "hf://me/net/m.json", "--device", "cpu"], catch_exceptions=False)
    assert Image.open(tmp_path / "out.png").size == (9, 8)


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("hf://me/net", "is written hf://owner/repo/file"),
        ("hf://me", "is written hf://owner/repo/file"),
        (Path("hf://me/net/onnx/model.onnx"), "give an address on the Hub as text"),
        ("hf://me/other/a.onnx", "there is no repository me/other"),
        ("hf://me/gated/a.onnx", "me/gated is gated"),
        ("hf://me/net@v9/a.onnx", 'me/net has no revision "v9"'),
        ("hf://me/net/a.onnx", "me/net has no file a.onnx"),
        ("hf://me/net/onnx/model.onnx", "me/net has no file onnx/gone"),
        ("hf://me/net@climbs/onnx/model.onnx", "outside the model's folder"),
        ("hf://me/net/cut.onnx", "it is not an ONNX model"),
    ],
)
def test_a_fault_names_the_address_and_the_cause(hub, address, message):
    hub.push(scaling(2, "gone") | {"cut.onnx": scaling(2)["onnx/model.onnx"][:-9]})
    hub.push(scaling(2, "../onnx/data/weights"), "climbs")
    with pytest.raises(ModelError, match=message) as caught:
        convolt.load(address, "cpu")
    assert str(caught.value).startswith(f"{address}: ")


def test_a_cold_cache_offline_and_a_missing_client_are_explained(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ModelError, match=r"not in the cache, and cannot be fetched .*offline"):
        factor_of()
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ModelError, match=r"pip install 'convolt\[hub\]'"):
        factor_of()
