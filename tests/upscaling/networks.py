"""Tiny picture-to-picture networks."""

import numpy as np
import onnx
from onnx.helper import make_node

from tests.support import onnx_model

OPEN = (1, 3, "height", "width")


def noise(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(1, np.iinfo(dtype).max + 1, shape, dtype)


def doubled(pixels, times=2):
    return pixels.repeat(times, 0).repeat(times, 1)


def difference(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(np.float64) - b).max()


def save(path, nodes, weights=None, shape=OPEN):
    onnx.save(onnx_model(nodes, {"x": shape}, weights), path)
    return path


def blur(outputs, inputs, size):
    """Weights that keep values inside 0..1."""
    weights = np.random.default_rng(size).uniform(-0.5, 2.4, (outputs, inputs, size, size))
    return (weights / (inputs * size * size)).astype("f4")


def nearest(path, scale=2, gain=1):
    nodes = [make_node("Resize", ["x", "", "scales"], ["large"]), make_node("Mul", ["large", "gain"], ["y"])]
    return save(path, nodes, {"scales": np.array([1, 1, scale, scale], "f4"), "gain": np.float32(gain)})


def u_net(path):
    """It needs even sides, and crops its skip."""
    nodes = [
        make_node("Conv", ["x", "down"], ["half"], strides=[2, 2]),
        make_node("Conv", ["half", "inner"], ["deep"]),
        make_node("ConvTranspose", ["deep", "up"], ["full"], strides=[2, 2]),
        make_node("Slice", ["x", "starts", "ends", "axes"], ["skip"]),
        make_node("Mean", ["full", "skip"], ["y"]),
    ]
    weights = {"down": blur(3, 3, 2), "inner": blur(3, 3, 3), "up": 4 * blur(3, 3, 2)}
    return save(path, nodes, weights | {"starts": [2, 2], "ends": [-2, -2], "axes": [2, 3]})


def pooled_and_resized(path):
    """Windows of 4, and a linear enlargement by 8. Any size will do, but only multiples of 4 lose nothing."""
    nodes = [
        make_node("MaxPool", ["x"], ["small"], kernel_shape=[4, 4], strides=[4, 4]),
        make_node("Resize", ["small", "", "scales"], ["y"], mode="linear"),
    ]
    return save(path, nodes, {"scales": np.array([1, 1, 8, 8], "f4")})


def of_one_size(path):
    """Its depth-to-space is a reshape with the declared size built in."""
    nodes = [
        make_node("Conv", ["x", "w"], ["deep"]),
        make_node("Reshape", ["deep", "split"], ["blocks"]),
        make_node("Transpose", ["blocks"], ["mixed"], perm=[0, 1, 4, 2, 5, 3]),
        make_node("Reshape", ["mixed", "joined"], ["y"]),
    ]
    weights = {"w": blur(12, 3, 3), "split": [1, 3, 2, 2, 22, 22], "joined": [1, 3, 44, 44]}
    return save(path, nodes, weights, (1, 3, 24, 24))


def of_any_size(path):
    """The same function as `of_one_size`, with the same declared size."""
    nodes = [
        make_node("Conv", ["x", "w"], ["deep"]),
        make_node("DepthToSpace", ["deep"], ["y"], blocksize=2, mode="CRD"),
    ]
    return save(path, nodes, {"w": blur(12, 3, 3)}, (1, 3, 24, 24))


def channels_last(path):
    nodes = [
        make_node("Transpose", ["x"], ["planes"], perm=[0, 3, 1, 2]),
        make_node("Conv", ["planes", "w"], ["deep"]),
        make_node("DepthToSpace", ["deep"], ["large"], blocksize=2, mode="CRD"),
        make_node("Transpose", ["large"], ["y"], perm=[0, 2, 3, 1]),
    ]
    return save(path, nodes, {"w": blur(12, 3, 3)}, (1, "height", "width", 3))


def globally_pooled(path):
    nodes = [
        make_node("Conv", ["x", "w"], ["features"]),
        make_node("GlobalAveragePool", ["features"], ["mean"]),
        make_node("GlobalMaxPool", ["features"], ["peak"]),
        make_node("Mean", ["features", "mean", "peak"], ["y"]),
    ]
    return save(path, nodes, {"w": blur(3, 3, 3)})
