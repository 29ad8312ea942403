"""Small model files that ask for too much. Run as a script, it tries each under a cap on memory and time."""

import json
import os
import resource
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import psutil
from onnx import helper
from onnx.helper import make_node

import convolt
from tests.support import onnx_model, waifu2x_layers

SECONDS, MEMORY = 15, 1 << 30
PICTURE = {"x": [1, 1, 8, 8]}


def graph(*nodes, inputs=PICTURE, **weights):
    return "model.onnx", onnx_model(nodes, inputs, weights).SerializeToString()


def node(kind, *inputs, **attributes):
    return make_node(kind, inputs, ["y"], **attributes)


def stored(**fields):
    model = onnx_model([node("Add", "x", "w")], PICTURE)
    model.graph.initializer.add(name="w", data_type=onnx.TensorProto.FLOAT, **fields)
    return "model.onnx", model.SerializeToString()


def functions(depth, calls, last="Relu"):
    """Each calls the next so many times."""
    opsets, model = [helper.make_opsetid("", 17), helper.make_opsetid("own", 1)], onnx_model([], PICTURE)
    for level in range(depth):
        kind, domain = (f"f{level + 1}", "own") if level + 1 < depth else (last, "own" * (last != "Relu"))
        body = [make_node(kind, [f"t{n}"], [f"t{n + 1}"], domain=domain) for n in range(calls)]
        model.functions.append(helper.make_function("own", f"f{level}", ["t0"], [f"t{calls}"], body, opsets))
    model.graph.node.append(node("f0", "x", domain="own"))
    model.opset_import.append(opsets[1])
    return "model.onnx", model.SerializeToString()


def nested_branches(depth):
    def field(number, data):
        length, head = len(data), bytearray([number << 3 | 2])
        while length > 127:
            length, head = length >> 7, head + bytes([length & 127 | 128])
        return bytes(head) + bytes([length]) + data

    data = b""
    for _ in range(depth):
        data = field(1, field(5, field(6, data)))  # a graph's node's attribute's graph
    return "model.onnx", field(7, data)


def doublings(count):
    nodes = [make_node("Concat", [f"c{n}"] * 2, [f"c{n + 1}"], axis=0) for n in range(count)]
    return graph(*nodes, node("Add", "x", f"c{count}"), inputs={"x": [1]}, c0=np.ones(1, "f4"))


def squarings(count):
    nodes = [make_node("Mul", [f"s{n}"] * 2, [f"s{n + 1}"]) for n in range(count)]
    return graph(make_node("Shape", ["x"], ["s0"]), *nodes, node("Reshape", "x", f"s{count}"), inputs={"x": [3, "n"]})


def ncnn(*layers, shape="0=8 1=8 2=1", weights=b""):
    lines = ["7767517", f"{len(layers) + 1} {len(layers) + 1}", f"Input in 0 1 x {shape}", *layers]
    return "model.param", "\n".join(lines).encode(), weights


def waifu2x(**change):
    return "model.json", json.dumps([waifu2x_layers((1, 1))[0] | change]).encode()


ONE, HUGE = np.ones((1, 1, 1, 1), "f4"), 2**31 - 1
FILES = {
    "weights far shorter than their shape": stored(dims=[1 << 40], raw_data=bytes(4)),
    "weights of a negative size": stored(dims=[-8, -8], raw_data=bytes(256)),
    "an input of 2^186 elements": graph(node("Relu", "x"), inputs={"x": [2**62] * 3}),
    "an input of 20,000 axes": graph(node("Relu", "x"), inputs={"x": [1] * 20_000}),
    "a reshape to 20,000 axes": graph(node("Reshape", "x", "s"), s=[1] * 20_000 + [64]),
    "a constant of 2^60 elements": graph(make_node("ConstantOfShape", ["s"], ["c"]), node("Relu", "c"), s=[2**20] * 3),
    "a range of 2^40": graph(node("Range", "a", "b", "c"), a=np.float32(0), b=np.float32(2**40), c=np.float32(1)),
    "a constant that doubles 45 times": doublings(45),
    "tiles without end": graph(node("Tile", "x", "r"), r=[2**30] * 4),
    "a padding of 2^62": graph(node("Pad", "x", "p"), p=[2**62] * 8),
    "a scale of 1e30": graph(node("Resize", "x", "", "s"), s=np.float32([1, 1, 1e30, 1e30])),
    "a pooling window of 2^62": graph(node("MaxPool", "x", kernel_shape=[HUGE] * 2, pads=[HUGE // 2] * 4)),
    "a stride of 2^62": graph(node("Conv", "x", "w", strides=[2**62] * 2), w=ONE),
    "a transposed stride of 50,000": graph(node("ConvTranspose", "x", "w", strides=[50_000] * 2), w=ONE),
    "a constant padded by a million": graph(node("Conv", "w", "w", pads=[10**6] * 4), w=ONE),
    "a split into a billion": graph(node("Split", "x", "s"), s=[10**9]),
    "functions that expand to 10^12 nodes": functions(12, 10),
    "a function that calls itself": functions(1, 2, last="f0"),
    "functions 3,000 deep": functions(3000, 1),
    "open sizes that are squared 60 times": squarings(60),
    "branches 5,000 deep": nested_branches(5000),
    "a count of 5,000 digits": ("model.param", b"7767517\n" + b"9" * 5000 + b" 1\n"),
    "a count of blobs of 5,000 digits": ncnn(f"ReLU a {'9' * 5000} 1 x y"),
    "a line of a million digits": ncnn(f"ReLU a 1 1 x y {'9' * 10**6}"),
    "a long number in an expression": ncnn(f'Reshape a 1 1 x y 6="{"9" * 200_000}x"'),
    "an expression that squares 60 times": ncnn(f'Reshape a 1 1 x y 6="{"square(" * 60}0w{")" * 60}"'),
    "the same of open sizes": ncnn(f'Reshape a 1 1 x y 6="{"square(" * 60}+(0w,0h){")" * 60}"', shape=""),
    "a size that is mirrored 60 times": ncnn(f'Reshape a 1 1 x y 6="{"abs(-(" * 60}0w{",0h))" * 60}"', shape=""),
    "a shift by 2^40": ncnn('Reshape a 1 1 x y 6="lshift(1,1e12)"'),
    "stored data of 2^93 elements": ncnn(f"MemoryData a 0 1 y 0={HUGE} 1={HUGE} 2={HUGE}", weights=bytes(4)),
    "a window of 2^31 taps": ncnn(f"Convolution a 1 1 x y 0=1 1=46340 6={46340**2}", weights=bytes(8)),
    "pooling to a negative size": ncnn("Pooling a 1 1 x y 7=1 8=-2 18=3", shape="2=6"),
    "a billion nearest neighbours": ncnn("Interp a 1 1 x y 0=1 3=9 4=1000000007"),
    "nearest neighbours among 2^31": ncnn("Interp a 1 1 x y 0=1 3=9 4=9", shape=f"0={HUGE} 1=9999 2=6"),
    "a whole number of 64 bits": ncnn(f"Pooling a 1 1 x y 7=1 8=2 18={2**63}"),
    "lists 100,000 deep": ("model.json", b'[{"weight": ' + b"[" * 100_000 + b"]" * 100_000 + b"}]"),
    "a full convolution's stride of 65,536": waifu2x(class_name="nn.SpatialFullConvolution", dW=65536, dH=65536),
    "a margin of 65,536": waifu2x(padW=65536, padH=65536, nInputPlane=65536),
}


def attempt(path):
    """What becomes of loading it and calling it."""
    try:
        model = convolt.load(path, "cpu", threads=1)
        shapes = ([8 if size is None else size for size in each.shape] for each in model.inputs)
        model(*(np.broadcast_to(np.float32(1), shape) for shape in shapes))
        return "it ran"
    except Exception as error:
        return f"{'refused' if isinstance(error, convolt.Error) else type(error).__name__}: {error}"[:300]


def main(folder):
    for name, data in [graph(node("Relu", "x")), ncnn("ReLU a 1 1 x y")[:2]]:  # so that no child has to import
        Path(folder, name).write_bytes(data)
        convolt.load(Path(folder, name), "cpu", threads=1)
    for label, (name, data, *weights) in FILES.items():
        Path(folder, name).write_bytes(data)
        Path(folder, "model.bin").write_bytes(b"".join(weights))
        if not os.fork():
            resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))
            resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + MEMORY,) * 2)
            print(json.dumps([label, attempt(Path(folder, name)), time.process_time()]), flush=True)
            os._exit(0)
        if status := os.wait()[1]:
            print(json.dumps([label, f"it was killed ({status})", SECONDS]), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
