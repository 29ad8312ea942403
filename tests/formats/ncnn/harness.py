"""Writes ncnn models with invented weights, and runs them in ncnn itself."""

import math
import struct

import ncnn
import numpy as np

from convolt.formats.ncnn.pair import File
from convolt.formats.ncnn.param import parse
from convolt.formats.ncnn.reader import bind
from convolt.formats.ncnn.weights import Weights

FP16, INT8 = struct.pack("<I", 0x01306B47), struct.pack("<I", 0x000D4B38)

#: For the layers whose first untagged array may be a bias, the parameter that says so.
BIAS_TERMS = {"Convolution": 5, "ConvolutionDepthWise": 5, "InnerProduct": 1}


class Inventor(Weights):
    """Makes up each array that a layer asks for. If the layer asks for the wrong ones, ncnn's answer differs."""

    def __init__(self, path, entry, random, stores_int8):
        super().__init__(File(path, None))
        self.entry, self.random, self.chunks = entry, random, []
        self.is_static = entry.kind in BIAS_TERMS and entry.values.get(8)
        is_dynamic = entry.kind in ("Gemm", "MultiHeadAttention", "Embed") and entry.values.get(18)
        self.stores_int8 = is_dynamic or (self.is_static and stores_int8)
        self.sizes = []  # of the arrays to come; a layer's outputs are then about as large as its inputs

    def tagged(self, *shape):
        spread = math.sqrt(1.5 / math.prod(shape[1:]))
        has_bias = self.entry.values.get(BIAS_TERMS.get(self.entry.kind))
        if self.stores_int8 and shape[0] > 1:  # a single row is a bias
            self.sizes = [0.1] * bool(has_bias) + [73 / spread, 30, 30] if self.is_static else []
            return self._keep(INT8, self.random.integers(-127, 128, shape, np.int8))
        self.sizes = [0.1] * bool(has_bias) + [40 / spread, 30, 30] * bool(self.is_static)
        return self._keep(bytes(4), self.random.standard_normal(shape, "f4") * spread)

    def floats(self, *shape):
        size = self.sizes.pop(0) if self.sizes else 1
        if self.stores_int8 and not self.is_static and len(shape) == 2:
            size = 300
        return self._keep(b"", self.random.uniform(0.5 * size, 1.5 * size, shape).astype("f4"))

    def packed(self, *shape):
        return self._keep(b"", self.random.integers(0, 256, shape, np.uint8))

    def _keep(self, tag, array):
        self.chunks += [tag, array.tobytes(), bytes(-array.nbytes % 4)]
        return array


def write_model(path, text, stores_int8=True):
    """`text` as a .param, with a .bin beside it."""
    path.write_text(text)
    random = np.random.default_rng(0)
    with path.with_suffix(".bin").open("wb") as file:
        for entry in parse(text.encode()):
            inventor = Inventor(path, entry, random, stores_int8)
            bind(entry, inventor)
            file.writelines(inventor.chunks)
    return path


def param_text(*lines):
    blobs = sum(int(line.split()[3]) for line in lines)
    return "\n".join(["7767517", f"{len(lines)} {blobs}", *lines]) + "\n"


def one_layer(layer, inputs=1, outputs=1):
    """`layer` is a type and its parameters. The blobs are x0, x1 and so on, and y0, y1 and so on."""
    kind, _, parameters = layer.partition(" ")
    blobs = [f"x{number}" for number in range(inputs)] + [f"y{number}" for number in range(outputs)]
    declarations = [f"Input in{name} 0 1 {name}" for name in blobs[:inputs]]
    return param_text(*declarations, f"{kind} tested {inputs} {outputs} {' '.join(blobs)} {parameters}")


def open_ncnn(path, packs=True):
    """In fp32. With packed channels, ncnn's depthwise int8 layers are off by 1e-4, enough to flip roundings."""
    net, is_binary = ncnn.Net(), path.name.endswith(".param.bin")
    for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage", "vulkan_compute"):
        setattr(net.opt, f"use_{option}", False)
    net.opt.num_threads, net.opt.use_packing_layout = 1, packs
    assert (net.load_param_bin if is_binary else net.load_param)(str(path)) == 0
    assert net.load_model(str(path).rpartition(".param")[0] + ".bin") == 0
    return net


def run_ncnn(path, inputs, outputs, packs=True):
    """On each item of the batch. The blobs of a binary .param are numbers."""
    net, blob = open_ncnn(path, packs), int if path.suffix == ".bin" else str
    results = {name: [] for name in outputs}
    for item in zip(*inputs.values(), strict=True):
        with net.create_extractor() as extractor:
            for name, x in zip(inputs, map(np.ascontiguousarray, item), strict=True):
                assert extractor.input(blob(name), ncnn.Mat(x).clone()) == 0
            for name in outputs:
                status, y = extractor.extract(blob(name))
                assert status == 0
                results[name].append(np.array(y))
    return {name: np.stack(items) for name, items in results.items()}


def relative_error(result, expected):
    """The RMS error, as a share of the reference's RMS or of 0.01."""
    assert result.shape == expected.shape
    error, size = (np.sqrt(np.mean(np.square(x, dtype="f8"))) for x in (result - expected, expected))
    return error / max(size, 0.01)
