"""`--cluster`, on a scheduler and workers that listen on the loopback interface."""

import importlib.metadata
import os
import pickle
import shutil
import socket
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from distributed import Client, LocalCluster
from PIL import Image

import convolt
from convolt.runtime import recipes
from convolt.upscaling import batch, cluster, upscaler
from tests.upscaling import networks
from tests.upscaling.networks import noise

COUNT = 12


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=100, **options) as workers,
        Client(workers, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def upscale(convolt_command, client):
    """All its paths are relative, and the workers are in another folder. The model triples."""
    networks.nearest("model.onnx", 3, gain=0.5)
    Path("in/deep").mkdir(parents=True)
    for number in range(COUNT):
        Image.fromarray(noise(5 + number, 8, 3)).save(
            f"in/{'deep/' * (number % 2)}{number}.{'png' if number else 'jpg'}"
        )

    def run(line, address=client.scheduler.address):
        return convolt_command(f"upscale --model model.onnx {line}", *["--cluster", address] * (address is not None))

    client.wait_for_workers(2, timeout=60)
    return run


@pytest.fixture
def on_workers(client):
    """Replaces a function on each worker, for one test, by `wrapper`, which gets the original first."""

    def patch(module, name, wrapper):
        def apply(module=module.__name__):
            home = __import__(module, fromlist=[name])
            setattr(home, f"real_{name}", real := getattr(home, name))
            setattr(home, name, lambda *given, **options: wrapper(real, *given, **options))

        def undo(module=module.__name__):
            home = __import__(module, fromlist=[name])
            setattr(home, name, getattr(home, f"real_{name}", getattr(home, name)))

        client.run(apply)
        undoing.append(undo)

    undoing = []
    yield patch
    for undo in undoing:
        client.run(undo, on_error="ignore")


def tree(folder):
    """With hidden files, and folders as None."""
    return {x.relative_to(folder).as_posix(): x.read_bytes() if x.is_file() else None for x in Path(folder).rglob("*")}


@pytest.mark.parametrize("flags", ["", "--width 20 --format webp --quality 70 --tta --precision fp32 --jobs 3"])
def test_it_gives_the_files_of_a_local_run_with_one_load_for_each_worker(upscale, client, on_workers, tmp_path, flags):
    def loading(real, *given):
        with (tmp_path / "loads").open("a") as file:
            print(os.getpid(), file=file)
        return real(*given)

    on_workers(upscaler, "Stage", loading)
    assert not upscale(f"in -r -o local {flags}", None) and not upscale(f"in -r -o spread {flags}")
    assert tree("spread") == tree("local") and len(tree("local")) == COUNT + 1
    assert sorted(map(int, Path("loads").read_text().split())) == sorted(client.run(os.getpid).values())
    assert set(client.run(lambda: len(recipes._made)).values()) == {0}


@pytest.mark.parametrize("moment", ["while it writes", "once it has written"])
def test_a_worker_that_is_killed_half_way_changes_nothing(upscale, client, on_workers, tmp_path, moment):
    victim, done = min(client.run(os.getpid).values()), []

    def writing(real, path, picture, *rest):
        def die(*_):
            (tmp_path / "died").touch()
            psutil.Process().kill()

        time.sleep(0.1)  # so that both take part
        done.append(path)
        is_due = os.getpid() == victim and len(done) == 3
        if is_due and moment == "while it writes":
            picture = picture.with_rasters(page.raster.watched(die) for page in picture.pages)
        real(path, picture, *rest)
        if is_due:
            die()

    on_workers(batch, "write_picture", writing)
    assert not upscale("in -r -o local", None) and not upscale("in -r -o spread")
    assert Path("died").exists() and tree("spread") == tree("local")


def test_a_picture_that_keeps_killing_workers_is_a_bad_file(upscale, client, on_workers, monkeypatch, capsys):
    monkeypatch.setattr(client.cluster.scheduler, "allowed_failures", 0)
    on_workers(
        batch, "read_picture", lambda real, x, *rest: psutil.Process().kill() if x.stem == "2" else real(x, *rest)
    )
    assert "1 of 6 pictures failed" in upscale("in -o out --jobs 1") and len(tree("out")) == 5
    assert "2.png: each worker that took it died" in capsys.readouterr().err


def test_results_that_exist_and_bad_pictures_are_treated_as_in_a_local_run(upscale, capsys):
    Path("in/bad.png").touch()
    Path("out").mkdir()
    (old := Path("out/2.png")).write_text("old")
    assert "2 of 7 pictures failed" in upscale("in -o out")
    errors = capsys.readouterr().err
    assert "out/2.png: it exists already" in errors and "in/bad.png: it is not a picture" in errors
    assert "1 of 7" in upscale("in -o out --skip-existing") and old.read_text() == "old"
    assert "1 of 7" in upscale("in -o out --overwrite") and Image.open(old).size == (24, 21)
    before = tree("in")
    assert "7 of 7" in upscale("in -o in --overwrite") and tree("in") == before and len(tree("out")) == 6


@pytest.mark.parametrize(
    ("name", "stand_in", "message"),
    [
        ("0.jpg", "gone", "0.jpg is missing or cannot be read"),
        ("0.jpg", "in/2.png", "0.jpg is another file"),
        ("model.onnx", "in/2.png", "model.onnx is another file"),
    ],
)
def test_a_file_that_is_not_shared_ends_the_run(upscale, on_workers, tmp_path, name, stand_in, message):
    on_workers(cluster, "_mark", lambda real, path: real(tmp_path / stand_in if path.name == name else path))
    error = upscale("in -o out --jobs 1")
    assert "on the worker" in error and message in error and "under the same paths" in error and not tree("out")


def test_an_output_folder_that_is_not_shared_ends_the_run(upscale, on_workers):
    def elsewhere(real, recipe, job, mark, draft):
        return real(recipe, job, mark, draft.parent / "gone" / draft.name)

    on_workers(cluster, "_work", elsewhere)
    assert "out is not shared with it" in upscale("in -o out") and not tree("out")


def test_a_fault_of_the_model_or_of_a_device_ends_the_run(upscale, convolt_command, client):
    line = f"upscale in -o out --model model.onnx --cluster {client.scheduler.address}"
    assert 'device "cuda:99" was not found' in convolt_command(line, device="cuda:99")
    shutil.copy("in/2.png", "model.onnx")
    assert "it is not an ONNX model" in upscale("in -o out") and not tree("out")


def test_a_scheduler_that_is_not_there(upscale, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.3)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for address in (f"127.0.0.1:{closed.getsockname()[1]}", "pigeon://127.0.0.1:1", "tcp://127.0.0.1:port", ""):
            assert "give the address of a running Dask scheduler" in upscale("in -o out", address)
    assert not Path("out").exists()


def test_a_video_is_refused(upscale):
    assert "not videos" in upscale("in.mkv -o out.mkv")


def test_another_version_on_the_cluster_is_refused(upscale, on_workers):
    on_workers(importlib.metadata, "distribution", lambda real, name: SimpleNamespace(version="9.9"))
    assert "has Convolt 9.9; install convolt[cluster]==" in upscale("in -o out")


def test_an_upscaler_pickles_with_its_options(upscale, client):
    local, pixels = convolt.Upscaler("model.onnx", device="cpu", precision="fp32", tile=4), noise(6, 8, 3)
    assert networks.difference(client.submit(local, pixels, 3).result(), local(pixels, 3)) == 0
    copy = pickle.loads(pickle.dumps(local))
    assert (copy.scale, copy._precision, copy._tile) == (3, "fp32", 4)
