"""The pair of files: how it is found, spelt and stored, what it says of its inputs, and what is wrong with it."""

import struct
import sys

import numpy as np
import pytest

import convolt
from convolt.formats import read_network
from convolt.formats.ncnn.kinds import KINDS
from convolt.formats.ncnn.layers import HEADS, LAYERS
from tests.formats.ncnn.harness import FP16, INT8, param_text, run_ncnn, write_model

INPUT = "Input in 0 1 x 0=3"
PRODUCT = "InnerProduct fc 1 1 x y 0=1 1=1 2=3 9=2 -23310=1,0.5"
TEXT = param_text(INPUT, PRODUCT)
KERNEL, BIAS = np.array([1, -2, 0.5], "f4"), struct.pack("<f", 0.5)
WEIGHTS = bytes(4) + KERNEL.tobytes() + BIAS
X, Y = np.array([[1, 2, 3], [4, 0, 1]], "f4"), [[-0.5], [5]]


def words(*values):
    return b"".join(struct.pack("<f" if isinstance(value, float) else "<i", value) for value in values)


BINARY = (
    words(7767517, 3, 3)
    + words(16, 0, 1, 0, 0, 3, -233)
    + words(15, 1, 1, 0, 1, 0, 1, 1, 1, 2, 3, 9, 2, -23310, 1, 0.5, -233)
    + (words(27, 1, 1, 1, 2, -23406, 2) + b"0w\0\0" + words(-233))
)


def save(folder, graph=TEXT, weights=WEIGHTS, names=("model.param", "model.bin")):
    (folder / names[0]).write_bytes(graph.encode() if isinstance(graph, str) else graph)
    if weights is not None:
        (folder / names[1]).write_bytes(weights)
    return folder / names[0]


def refusal(path, **options):
    with pytest.raises(convolt.ModelError) as caught:
        convolt.load(path, "cpu", **options)
    assert str(caught.value).startswith(f"{path}: ")
    return str(caught.value)


def invented(folder, *lines):
    return write_model(folder / "model.param", param_text(*lines))


@pytest.mark.parametrize(
    ("graph", "names"),
    [
        (TEXT, ("model.param", "model.bin")),
        (TEXT, ("model_v1.1.ncnn.param", "model_v1.1.ncnn.bin")),
        (TEXT, ("MODEL.PARAM", "MODEL.BIN")),
        (BINARY, ("model.param.bin", "model.bin")),
    ],
    ids=["plain", "pnnx", "capitals", "binary"],
)
def test_either_file_leads_to_the_other(graph, names, tmp_path):
    save(tmp_path, graph, names=names)
    for name in names:
        assert convolt.load(tmp_path / name, "cpu")(X).tolist() == Y


def test_the_binary_sample_is_what_ncnn_reads(tmp_path):
    path = save(tmp_path, BINARY, names=("model.param.bin", "model.bin"))
    assert run_ncnn(path, {"0": X}, ["2"])["2"].tolist() == Y
    assert [info.name for info in convolt.load(path, "cpu", outputs=["1"]).outputs] == ["1"]
    assert {*LAYERS, *HEADS} <= set(KINDS.values())


@pytest.mark.parametrize(
    "graph",
    [
        TEXT.replace("\n", "\r\n"),
        "\ufeff" + TEXT,
        TEXT.rstrip(),
        TEXT.replace("\n", "  \n\n").replace(" ", " \t"),
        TEXT.replace("-23310=1,0.5", "10=5.000000e-01,"),
        TEXT.replace("0=1 ", "0=1 31=1 -23330=4,1,1,1,1 "),
        TEXT + "ReLU uncounted 1 1 y z",
    ],
    ids=["crlf", "bom", "no final newline", "white space", "array without a length", "hints", "uncounted layer"],
)
def test_spellings_give_the_same_result(graph, tmp_path):
    assert convolt.load(save(tmp_path, graph), "cpu")(X).tolist() == Y


@pytest.mark.parametrize(
    ("stored", "precision"),
    [
        (words(0x0002C056) + KERNEL.tobytes(), "fp32"),
        (FP16 + KERNEL.astype("f2").tobytes() + bytes(2), "fp16"),
        (words(1) + np.resize(KERNEL, 256).tobytes() + bytes([255, 4, 2, 0]), "fp32"),
    ],
    ids=["fp32", "fp16", "table"],
)
def test_weights_are_read_however_they_are_stored(stored, precision, tmp_path):
    path = save(tmp_path, weights=stored + BIAS)
    model = convolt.load(path, "cpu")
    assert model(X).tolist() == run_ncnn(path, {"x": X}, ["y"])["y"].tolist() == Y
    assert model.precision == precision


@pytest.mark.parametrize("name", ["model.param", "model.bin"])
def test_a_change_to_the_other_file_is_noticed(name, tmp_path):
    save(tmp_path)
    assert convolt.load(tmp_path / name, "cpu")(X).tolist() == Y
    save(tmp_path, weights=WEIGHTS[:-4] + bytes(4))
    assert convolt.load(tmp_path / name, "cpu")(X).tolist() == [[-0.75], [4.5]]
    save(tmp_path, TEXT.replace("0.5", "0.25"), weights=None)
    assert convolt.load(tmp_path / name, "cpu")(X).tolist() == [[-0.375], [4.5]]


def test_a_graph_that_needs_no_weights_may_come_alone(tmp_path):
    path = save(tmp_path, param_text(INPUT, "BinaryOp twice 1 1 x y 0=2 1=1 2=2"), weights=None)
    assert convolt.load(path, "cpu")(X).tolist() == (2 * X).tolist()


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        (None, 'its weights are missing: there is no "model.bin" beside it'),
        (b"", '"model.bin" ends after 0 bytes'),
        (WEIGHTS[:-1], '"model.bin" ends after 19 bytes'),
        (WEIGHTS + bytes(4), '"model.bin" has 24 bytes, but the layers take only 20'),
        (INT8 + bytes(4) + BIAS, 'InnerProduct "fc": it has an operand of int8, but no scales'),
    ],
    ids=["missing", "empty", "short", "long", "int8"],
)
def test_weights_that_do_not_fit_are_refused(weights, cause, tmp_path):
    assert cause in refusal(save(tmp_path, weights=weights))


def test_weights_without_a_graph_are_refused(tmp_path):
    save(tmp_path).unlink()
    assert 'it needs "model.param"' in refusal(tmp_path / "model.bin")


MALFORMED = {
    "does not start with the line 7767517": TEXT.partition("\n")[2],
    "nor text in UTF-8": TEXT.encode("utf-16"),
    "the counts of its layers and blobs": "7767517\n",
    "announces 2 layers but has 1": TEXT.replace(PRODUCT, ""),
    "line 4: a layer starts with its type": TEXT.replace("fc ", ""),
    'line 4: InnerProduct "fc" announces 2 blobs but names 1': TEXT.partition(" y ")[0],
    "line 4: '2=' is not a parameter": TEXT.replace("2=3", "2="),
    "announces 2 elements but has 1": TEXT.replace("1,0.5", "2,0.5"),
    'takes the blob "w", which no earlier layer makes': TEXT.replace("x y", "w y"),
    'makes the blob "x" a second time': TEXT.replace("x y", "x x"),
    "needs an Input layer, and a layer after it": "7767517\n0 0\n",
    "load the .ncnn.param": param_text("pnnx.Input in 0 1 0 #0=(1,3)f32"),
    'Input "in": parameter 5 is not supported': TEXT.replace("0=3", "5=3"),
    "num_output (parameter 0): 1.0 is not written as a whole number": TEXT.replace(" 0=1", " 0=1.0"),
    "num_output (parameter 0): [1, 2] is not a number": TEXT.replace(" 0=1", " 0=1,2"),
    "activation_params (parameter 10): 0.5 is not an array": TEXT.replace("-23310=1,", "10="),
    "activation_type 3 needs the activation_params min, max": TEXT.replace("9=2", "9=3"),
    "3 weights do not suit 2 outputs": TEXT.replace(" 0=1", " 0=2"),
    "ask for weights of shape (1, -3)": TEXT.replace("2=3", "2=-3"),
    "cut short or damaged": BINARY[:-2],
    "4 bytes follow the last of its 3 layers": BINARY + bytes(4),
    'Type300 "2": this type of layer is not supported': BINARY.replace(words(27), words(300)),
}


@pytest.mark.parametrize("cause", MALFORMED)
def test_a_malformed_graph_is_refused_with_the_cause(cause, tmp_path):
    weights = WEIGHTS if "needs an Input" not in cause else None
    assert cause in refusal(save(tmp_path, MALFORMED[cause], weights))


def test_all_that_is_unsupported_is_in_one_message(tmp_path):
    causes = {
        "ReLU a 1 1 x a 7=1": 'ReLU "a": parameter 7 is not supported',
        "Pooling b 1 1 a b 0=2 9=1": 'Pooling "b": parameter 9 is not supported and pooling_type (parameter 0): 2 is',
        "LSTM c 1 1 b c": 'LSTM "c": this type of layer is not supported',
        "Softmax d 1 1 c d 0=1": 'Softmax "d": it counts its axis as ncnn no longer does',
        "Reduction e 1 1 d e -23303=1,0": 'Reduction "e": it counts its axes as ncnn no longer does',
        "pnnx.Expression f 1 1 e f": 'pnnx.Expression "f": pnnx has left this PyTorch operator unconverted',
        'Reshape g 1 1 f g 6="cube(0w)"': '"cube" in the expression "cube(0w)" is not supported',
        'Reshape h 1 1 g h 6="+(0w)"': "lacks an operand",
        "Convolution i 1 1 h i 0=1 1=1 4=-1 6=1": 'Convolution "i": the padding',
        "SDPA k 3 1 i i i k 18=400": 'SDPA "k": quantize_term (parameter 18): 400 is not supported',
        "Gemm j 1 1 i j 18=500": "quantize_term (parameter 18): 500 is not supported",
    }
    message = refusal(save(tmp_path, param_text(INPUT, *causes), weights=None))
    assert [cause for cause in causes.values() if cause not in message] == []


def test_a_detection_head_is_refused_with_the_tensors_to_cut_at(tmp_path):
    path = invented(
        tmp_path,
        "Input in 0 1 x 0=4 1=4 2=3",
        "Split s 1 3 x x0 x1 x2",
        "Convolution a 1 1 x0 boxes 0=4 1=1 6=12",
        "Convolution b 1 1 x1 scores 0=2 1=1 6=6",
        "PriorBox p 1 1 x2 priors -23300=1,2.0",
        "DetectionOutput d 3 1 boxes scores priors found 0=2",
    )
    assert refusal(path).endswith(
        'PriorBox "p", DetectionOutput "d": detection heads are not supported. '
        "To run what comes before, load it with outputs=['boxes', 'scores']"
    )
    assert [y.shape for y in convolt.load(path, "cpu", outputs=["boxes", "scores"]).outputs] == [
        (None, 4, 4, 4),
        (None, 2, 4, 4),
    ]
    assert 'there is no tensor "nothing"' in refusal(path, outputs=["nothing"])


def test_weights_after_an_unknown_layer_are_used_only_if_the_file_adds_up(tmp_path):
    graph = param_text(
        INPUT, "Split s 1 3 x a b c", "AbsVal r 1 1 a r", "Custom u 1 1 b u", PRODUCT.replace(" x", " c")
    )
    assert convolt.load(save(tmp_path, graph), "cpu", outputs=["y"])(X).tolist() == Y
    path = save(tmp_path, graph, bytes(8) + WEIGHTS)
    assert 'its weights cannot be found, since they follow those of Custom "u"' in refusal(path, outputs=["y"])
    assert convolt.load(path, "cpu", outputs=["r"])(-X).tolist() == X.tolist()


@pytest.mark.parametrize(
    ("declared", "shape"),
    [
        ("0=8 1=6 2=3", (None, 3, 6, 8)),
        ("0=1 1=1 2=3", (None, 3, 1, 1)),
        ("0=-1 1=-1 2=3", (None, 3, None, None)),
        ("0=3 1=6 2=8", (None, 3, None, None)),
        ("", (None, 3, None, None)),
    ],
    ids=["right", "too small", "open", "backward", "absent"],
)
def test_a_model_runs_at_the_size_that_it_is_called_with(declared, shape, tmp_path):
    lines = "BinaryOp shift 1 1 x s 1=1 2=0.5", "Convolution conv 1 1 s y 0=2 1=3 6=54"
    path = invented(tmp_path, f"Input in 0 1 x {declared}", *lines)
    model = convolt.load(path, "cpu")
    assert model.inputs[0].shape == shape
    for size in (1, 3, 6, 8), (3, 3, 5, 4):
        x = np.random.default_rng(0).random(size, "f4")
        np.testing.assert_allclose(model(x), run_ncnn(path, {"x": x}, ["y"])["y"], atol=1e-5)
    with pytest.raises(convolt.InputError, match="3 input channels, not 4"):
        model(np.zeros((1, 4, 6, 8), "f4"))
    assert "too small" in refusal(path, input_shapes={"x": (1, 3, 2, 2)})


def test_outputs_are_the_blobs_that_no_layer_takes(tmp_path):
    lines = "Split s 1 3 x a b c", "AbsVal r 1 1 b r", "MemoryData m 0 1 m 0=2"
    model = convolt.load(save(tmp_path, param_text(INPUT, *lines), words(7.0, 8.0)), "cpu")
    results = {name: y.tolist() for name, y in model.run({"x": -X}).items()}
    assert list(results.items()) == [("a", (-X).tolist()), ("c", (-X).tolist()), ("r", X.tolist()), ("m", [[7, 8]] * 2)]


def test_reading_is_linear_in_the_number_of_layers(tmp_path):
    def calls(layers):
        """Of functions, which unlike seconds are the same on every run."""
        kinds = ["Convolution {} 0=2 1=3 4=1 6=36", "ReLU {}"]
        lines = [kinds[n % 2].format(f"layer{n} 1 1 {n} {n + 1}") for n in range(layers)]
        path, events = invented(tmp_path, "Input in 0 1 0", *lines), []
        sys.setprofile(lambda *_: events.append(None))
        try:
            network = read_network(path, path.read_bytes())
            network.apply(network.inputs)
        finally:
            sys.setprofile(None)
        return len(events)

    assert calls(200) < 11 * calls(20)
