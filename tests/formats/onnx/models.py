"""Small ONNX models for tests, and ONNX Runtime as their reference."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


def save(folder, nodes, inputs, weights=None, outputs=("y",), opset=19, functions=()):
    """`inputs` gives each a shape, which means fp32, or else an array of its shape and type."""

    def declare(name, x):
        dtype, shape = (x.dtype, x.shape) if isinstance(x, np.ndarray) else (np.dtype("f4"), x)
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)

    graph = helper.make_graph(
        nodes,
        "test",
        [declare(*each) for each in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(np.asarray(x), name) for name, x in (weights or {}).items()],
    )
    versions = {node.domain: 1 for node in nodes} | {"": opset}
    opsets = [helper.make_opsetid(*each) for each in versions.items()]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10, functions=functions), folder / "model.onnx")
    return folder / "model.onnx"


def save_node(folder, operator, inputs, constants=(), opset=19, outputs=("y",), **attributes):
    """One node, which takes `inputs` and then `constants`. None leaves one out."""
    weights = {f"c{number}": x for number, x in enumerate(constants) if x is not None}
    names = [*inputs, *("" if x is None else f"c{number}" for number, x in enumerate(constants))]
    return save(folder, [helper.make_node(operator, names, outputs, **attributes)], inputs, weights, outputs, opset)


def reference(path, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.add_session_config_entry("session.x64quantprecision", "1")  # or sums of bytes saturate on some x86 CPUs
    return onnxruntime.InferenceSession(path, options).run(None, feeds)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("f4")


def rms_error(result, expected):
    """As a share of the RMS of `expected`, or of 0.01 if that is more."""
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    expected = expected.astype("f8")
    return np.sqrt(np.mean((result - expected) ** 2) / max(np.mean(expected**2), 0.01**2))
