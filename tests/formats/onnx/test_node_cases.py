"""ONNX's own node cases: all on the CPU, and on other devices a seeded sample, or with --all-models every one.

A case passes at its own tolerance, or is refused with one of Convolt's errors. None may give a wrong answer.
"""

import random
import re
import warnings

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator

import convolt
from convolt.scalar.dtypes import DType

PARTS, SAMPLE = 8, 2  # cases in each part of a sample
FEWEST_PASSES = 1200
TYPES = {helper.np_dtype_to_tensor_dtype(dtype.numpy) for dtype in DType}
#: Operators of which no case may be refused, unless for its types.
ESSENTIAL = re.compile(
    r"(QLinear|Deform)?Conv(Transpose|Integer)?|(Global)?(Max|Average|Lp)(Pool|Unpool)|Resize|Upsample|Pad|Slice"
    r"|Reduce\w+|Arg(Max|Min)"
)
#: Their expected values were rounded to fp16 after every step, and ours are rounded at every Cast. Each is up to one
#: unit in the last place from the truth, which is all the tolerance, so they are held to the truth instead.
ROUNDED_STEPWISE = {"test_attention_4d_causal_fp16", "test_attention_4d_causal_fp16_expanded"}
#: onnx 1.24 changed what these expect. No reader can satisfy both, so they are left out of older releases.
CHANGED = {
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    "test_maxunpool_export_with_output_shape",
    "test_resize_downsample_scales_cubic_align_corners",
    "test_resize_downsample_scales_linear_align_corners",
}


@pytest.fixture(scope="session")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = sorted(collect_testcases(None), key=lambda case: case.name)
    is_old = tuple(map(int, onnx.__version__.split(".")[:2])) < (1, 24)
    return {case.name: case for case in found if not (is_old and case.name in CHANGED)}


def as_array(x):
    return numpy_helper.to_array(x) if isinstance(x, TensorProto) else np.asarray(x)


def is_essential(graph):
    types = {each.type.tensor_type.elem_type for each in (*graph.input, *graph.output)}
    return types <= TYPES and len(graph.node) == 1 and ESSENTIAL.fullmatch(graph.node[0].op_type)


def evaluate_in_fp32(case, inputs):
    """The expected values of a case of fp16, rounded only at the end."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for each in (*model.graph.input, *model.graph.output):
        each.type.tensor_type.elem_type = TensorProto.FLOAT
    feeds = {each.name: as_array(x).astype("f4") for each, x in zip(model.graph.input, inputs, strict=True)}
    return [y.astype("f2") for y in ReferenceEvaluator(model).run(None, feeds)]


def assert_close(result, expected, case):
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    if DType.of(result.dtype).is_float:
        rtol = max(case.rtol, 2**-6) if result.dtype.name == "bfloat16" else case.rtol  # as in ONNX's runner
        np.testing.assert_allclose(result.astype("f8"), expected.astype("f8"), rtol, case.atol)
    else:
        np.testing.assert_array_equal(result, expected)


def passes(case, cases, path, device):
    """False if it is refused."""
    onnx.save(case.model, path)
    for inputs, outputs in case.data_sets:
        try:
            results = convolt.load(path, device).run(
                {each.name: as_array(x) for each, x in zip(case.model.graph.input, inputs, strict=True)}
            )
        except convolt.Error:
            if is_essential(case.model.graph):
                raise
            return False
        if case.name in ROUNDED_STEPWISE:
            outputs = evaluate_in_fp32(cases[case.name.removesuffix("_expanded")], inputs)
        for result, expected in zip(results.values(), outputs, strict=True):
            assert_close(result, as_array(expected), case)
    return True


@pytest.mark.parametrize("part", range(PARTS))
def test_a_case_passes_or_is_refused(request, cases, tmp_path, device, part):
    chosen = list(cases.values())[part::PARTS]
    is_whole = device.info.id == "cpu" or request.config.getoption("--all-models")
    if not is_whole:
        random.Random(f"{part} {device.info.id}").shuffle(chosen)
    passed, failures = 0, []
    for case in chosen:
        try:
            passed += passes(case, cases, tmp_path / "case.onnx", device.info.id)
        except Exception as error:
            failures.append(f"{case.name}: {error!r}")
        if passed == SAMPLE and not is_whole:
            break
    assert not failures, "\n".join(failures)
    assert passed >= (FEWEST_PASSES / PARTS if is_whole else SAMPLE)


def test_the_expected_values_that_are_replaced_are_one_unit_from_the_truth(cases):
    for case in (cases[name] for name in ROUNDED_STEPWISE & cases.keys()):
        ((inputs, (stepwise,)),) = case.data_sets
        (true,) = evaluate_in_fp32(cases[case.name.removesuffix("_expanded")], inputs)
        assert np.abs(true.view("i2") - stepwise.view("i2")).max() == 1
