import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper
from PIL import Image

from tests.support import onnx_model

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
PLANES = PIXELS.transpose(2, 0, 1)[None].astype(np.float32)
LUMA = np.tensordot(PLANES, [0.299, 0.587, 0.114], (1, 0))[None]


def write_identity(shape, dtype=onnx.TensorProto.FLOAT):
    onnx.save(onnx_model([helper.make_node("Identity", ["x"], ["y"])], {"x": shape}, dtype=dtype), "same.onnx")


@pytest.fixture(autouse=True)
def files(convolt_command):
    nodes = [helper.make_node("Sub", ["a", "b=c"], ["/sub/0"]), helper.make_node("Neg", ["/sub/0"], ["file"])]
    onnx.save(onnx_model(nodes, {"a": [2], "b=c": [2]}, outputs=["file"]), "two.onnx")
    write_identity(["n", "c", "h", "w"])
    Image.fromarray(PIXELS).save("in.png")
    np.save("a.npy", [5.0, 7])
    np.save("b.npy", np.float32([1, 2]))
    np.savez("both.npz", **{"b=c": [1.0, 2], "a": [5.0, 7]})
    np.savez("lone.npz", [1.0, 2])


@pytest.mark.parametrize("inputs", ["a.npy b.npy", "b=c=b.npy a.npy", "both.npz", "a.npy lone.npz"])
def test_arrays_go_to_inputs_by_name_or_in_order(convolt_command, inputs):
    assert convolt_command(f"run two.onnx {inputs} -o out.npz") == []
    assert {name: y.tolist() for name, y in np.load("out.npz").items()} == {"file": [-4, -5]}


def test_a_model_is_cut_and_its_outputs_are_summarised(convolt_command):
    assert convolt_command("run two.onnx both.npz --outputs /sub/0")[2] == ["/sub/0", "2", "float32", "4", "4.5", "5"]


@pytest.mark.parametrize(
    ("shape", "options", "expected"),
    [
        (["n", "c", "h", "w"], "", PLANES),
        ([1, 3, 6, 8], "--bgr --mean 1,2,3 --scale 1/2", (PLANES[:, ::-1] - [[[1]], [[2]], [[3]]]) / 2),
        ([1, 6, 8, 3], "--imagenet", (PIXELS[None] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]),
        ([1, 1, 6, 8], "", LUMA),
        ([1, 3, 6, 8], "--grey", LUMA.repeat(3, 1)),
        ([1, 3, 6, 6], "--crop", PLANES[..., 1:7]),
        ([1, 3, "h", "w"], "--resize 8x2 --crop", PLANES[:, :, 2:4]),
    ],
)
def test_pictures_are_prepared_as_the_options_and_the_model_say(convolt_command, shape, options, expected):
    write_identity(shape)
    assert convolt_command(f"run same.onnx in.png -o out.npz {options}") == []
    np.testing.assert_allclose(np.load("out.npz")["y"], expected.astype("f4"), 1e-6, 1e-5, strict=True)


@pytest.mark.parametrize("size", [(24, 18), (64, 20), (224, 224), (7, 5)])
def test_resizing_is_pillows_bilinear(convolt_command, size):
    picture = Image.fromarray(PIXELS).resize((53, 37), Image.BICUBIC)
    picture.save("in.png")
    convolt_command("run same.onnx in.png -o out.npz --resize", "{}x{}".format(*size))
    expected = np.asarray(picture.resize(size, Image.BILINEAR)).transpose(2, 0, 1)[None]
    assert np.abs(np.load("out.npz")["y"] - expected).max() <= 1  # Pillow rounds after each axis


def test_pictures_of_any_kind_become_one_batch_of_bytes(convolt_command):
    write_identity([1, 3, 6, 8], onnx.TensorProto.UINT8)
    Image.fromarray(np.dstack([PIXELS, PIXELS[..., 0]])).save("alpha.png")
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257).save("deep.png")
    convolt_command("run same.onnx alpha.png deep.png -o out.npz")
    expected = np.concatenate([PLANES, PLANES[:, [0, 0, 0]]]).astype(np.uint8)
    np.testing.assert_array_equal(np.load("out.npz")["y"], expected, strict=True)


@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\ufeff", "\r\n"), ("\n", " \r\r")])
def test_labels_are_printed_best_first_and_as_text(convolt_command, start, end):
    write_identity(["n", 3])
    np.save("scores.npy", [[0.5, 0.1, 0.9], [0, 1, 0]])
    Path("labels").write_bytes((start + end.join(["[bold]café", ":cat:\x1b[2J", "tiger\xa0shark", ""])).encode())
    lines = convolt_command("run same.onnx scores.npy --labels labels --top 2")
    assert lines[2:4] == [["2", "0.9000", "tiger", "shark"], ["0", "0.5000", "[bold]café"]]
    assert lines[4] == ["scores.npy", "[1]"] and lines[6] == ["1", "1.0000", r":cat:\x1b[2J"]


def test_a_label_that_the_terminal_cannot_show_is_escaped():
    Path("labels").write_text("café\n猫\n", "utf-8")
    command = [
        sys.executable,
        "-m",
        "convolt",
        *["run", "two.onnx", "both.npz", "--labels", "labels", "--device", "cpu"],
    ]
    assert rb"caf\xe9" in subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})


def test_it_recognises_a_cat(convolt_command, corpus):
    model, photos = corpus / "models/onnx/shufflenet-v2-12-int8.onnx", corpus / "images/photos"
    arguments = map(str, [photos / "synset_words.txt", model, photos / "chelsea.png"])
    assert convolt_command("run --imagenet --crop --labels", *arguments)[2][0] == "285"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("two.onnx both.npz -o ./both.npz", "would replace an input"),
        ("two.onnx a.npy b=c=lone.npz -o lone.npz", "would replace an input"),
        ("two.onnx both.npz -o out.npy", "must end in .npz"),
        ("two.onnx both.npz -o gone/out.npz", "there is no folder gone"),
        ("two.onnx a.npy -o lone.npz", "takes the inputs ['a', 'b=c'], but got 1"),
        ("two.onnx both.npz a=a.npy", 'input "a" is given twice'),
        ("two.onnx a.npy gone.npy", "gone.npy: it cannot be read"),
        ("two.onnx cut.npz", "cut.npz: it is not a NumPy file"),
        ("two.onnx a.npy objects.npy", "objects.npy: it is not a NumPy file"),
        ("two.onnx a.npy in.png", "which no picture has"),
        ("two.onnx both.npz --mean 1", "no input is a picture"),
        ("two.onnx both.npz --labels three.txt -o lone.npz", "there are 3 labels"),
        ("two.onnx both.npz --labels wide.txt", "it is not UTF-8"),
        ("two.onnx both.npz --shape z=2", "is for no input"),
        ("two.onnx both.npz --shape 2x0", "--shape takes positive sizes"),
        ("same.onnx both.npz", "it holds the arrays ['b=c', 'a']"),
        ("same.onnx in.png --mean 1,2", "one for each of 3 channels"),
        ("same.onnx in.png --scale 1/0", "--scale takes numbers"),
        ("same.onnx in.png --resize 0x4", "--resize takes WIDTHxHEIGHT"),
        ("same.onnx in.png --resize 99999", "cannot be resized"),
        ("same.onnx in.png --imagenet --bgr", "--imagenet sets"),
        ("same.onnx in.png small.png -o lone.npz", 'output "y" differs in shape'),
    ],
)
def test_a_fault_is_named_and_changes_no_file(convolt_command, line, message):
    Path("cut.npz").write_bytes(Path("both.npz").read_bytes()[:200])
    Path("three.txt").write_text("a\nb\nc\n")
    Path("wide.txt").write_text("a\nb\n", "utf-16")
    np.save("objects.npy", np.array([None, {}]))
    Image.fromarray(PIXELS[:3]).save("small.png")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in convolt_command(f"run {line}")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
