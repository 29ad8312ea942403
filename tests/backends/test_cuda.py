"""PTX is assembled wherever `ptxas` is. The rest needs a CUDA device, and is left out of CI, which has none."""

import shutil
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pytest

import convolt
from convolt import ops, post
from convolt.backends.cuda.adapter import describe_gpu
from convolt.backends.cuda.hopper_emitter import HopperEmitter
from convolt.backends.device import Limits
from convolt.compiler.lowering import compile_graph
from convolt.graph.build import cast, elementwise, placeholder
from convolt.graph.convolution import conv
from convolt.graph.core import Graph, open_size
from convolt.graph.matmul import matmul
from convolt.graph.movement import transpose
from convolt.kernels.layout import Dense
from convolt.scalar.dtypes import DType
from tests.reference import BFLOAT16, assert_exact, channels_last, guarded, integers

ARCHITECTURES = {"sm_75": (7, 5), "sm_86": (8, 6), "sm_90a": (9, 0), "sm_120": (12, 0)}
PICTURE, ROWS = (open_size(0), 64, open_size(1), 8 * open_size(2)), (8 * open_size(0), 512)
#: (operator, shapes, type, whether channels are last, the kernel that Hopper should have for it)
PROBLEMS = {
    "planar 3x3": (
        lambda x, w: conv(x, w, padding=[(1, 1)] * 2),
        [PICTURE, (64, 64, 3, 3)],
        DType.F16,
        False,
        "hopper_conv",
    ),
    "channels-last 3x3": (conv, [PICTURE, (128, 64, 3, 3)], DType.BF16, True, "hopper_conv"),
    "strided": (lambda x, w: conv(x, w, stride=(2, 1)), [PICTURE, (128, 64, 3, 3)], DType.F16, True, "streamed_conv"),
    "depthwise": (lambda x, w: conv(x, w, groups=64), [PICTURE, (64, 1, 5, 5)], DType.F16, False, "depthwise_conv"),
    "matmul": (matmul, [ROWS, (512, 1024)], DType.F16, False, "hopper_mat_mul"),
    "transposed": (
        lambda a, b: matmul(transpose(a, (1, 0)), b),
        [ROWS[::-1], (512, 64)],
        DType.F16,
        False,
        "hopper_mat_mul",
    ),
    "bytes": (lambda *xs: matmul(*(cast(x, DType.I32) for x in xs)), [ROWS, (512, 24)], DType.I8, False, "gpu_conv"),
}


@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_ptx_assembles_with_its_products_asynchronous(architecture, name, tmp_path):
    ptxas = next(Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin/ptxas"), None) or shutil.which("ptxas")
    if not ptxas:
        pytest.skip("ptxas is missing")
    (operator, shapes, dtype, is_channels_last, hopper_kernel), capability = PROBLEMS[name], ARCHITECTURES[architecture]
    x, w = (placeholder(shape, dtype) for shape in shapes)
    y = elementwise("relu", operator(x, w))
    layouts = dict.fromkeys("xy", Dense((0, 2, 3, 1))) if is_channels_last else {}
    gpu, limits = describe_gpu(capability, 100, 1024, 64 << 10), Limits(64, 256, 1 << 40, 1 << 31, 1 << 40)
    launches = compile_graph(Graph({"x": x, "w": w}, {"y": y}), gpu, limits, None, layouts).launches
    assert architecture != "sm_90a" or hopper_kernel in [launch.kernel.name for launch in launches]
    for launch in {launch.kernel.name: launch for launch in reversed(launches)}.values():  # each schedule's largest
        (tmp_path / "kernel.ptx").write_text(
            HopperEmitter(launch.kernel.trace(len(launch.parameters)), capability).to_ptx()
        )
        command = [ptxas, "-v", "-arch", architecture, "-o", "kernel.cubin", "kernel.ptx"]
        report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert report.returncode == 0 and "Performance Loss" not in report.stderr, report.stderr


@pytest.mark.parametrize("layout", [np.ascontiguousarray, channels_last])
@pytest.mark.parametrize(
    ("shape", "outputs", "padding", "dtype"),
    [
        ((1, 64, 560, 256), 64, 1, "f2"),
        ((3, 48, 190, 248), 120, 0, BFLOAT16),
        ((2, 32, 200, 264), 56, 2, "f2"),
        ((25, 64, 20, 256), 64, 1, "f2"),
    ],
)
def test_large_3x3_layers(cuda, layout, shape, outputs, padding, dtype):
    random = np.random.default_rng(0)
    x, w, bias = (
        layout(integers(random, dtype, *shape)),
        integers(random, dtype, outputs, shape[1], 3, 3),
        integers(random, "f4", outputs),
    )
    expected = ops.conv(x.astype("f4"), w.astype("f4"), bias, padding=padding, device="cpu")
    skip = layout(integers(random, dtype, *expected.shape))
    result = guarded(cuda, ops.conv, x, w, bias, padding=padding, post=[post.leaky_relu(0.5), post.add(skip)])
    assert_exact(result, np.where(expected < 0, expected / 2, expected) + skip.astype("f4"), dtype)


@pytest.mark.parametrize("transposes", [(False, False), (False, True), (True, False), (True, True)], ids=str)
@pytest.mark.parametrize(
    ("a", "b", "dtype"),
    [((2040, 520), (520, 4088), "f2"), ((5, 1, 264, 64), (7, 64, 376), BFLOAT16), ((136, 8), (8, 72), "f2")],
    ids=str,
)
def test_large_matrix_products(cuda, a, b, dtype, transposes):
    random = np.random.default_rng(0)
    a, b, bias = integers(random, dtype, *a), integers(random, dtype, *b), integers(random, dtype, b[-1])
    given = [np.ascontiguousarray(x.mT) if flip else x for x, flip in zip((a, b), transposes, strict=True)]
    result = guarded(cuda, ops.matmul, *given, bias, *transposes, post=[post.relu])
    assert_exact(result, np.maximum(a.astype("f4") @ b.astype("f4") + bias.astype("f4"), 0), dtype)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_pytorch_tensors_go_in_and_out_where_they_are(cuda, dtype):
    torch = pytest.importorskip("torch")
    base = torch.randint(-3, 4, (3, 9, 10, 13), device="cuda").to(getattr(torch, dtype))
    w = torch.ones(8, 1, 3, 3, device="cuda", dtype=base.dtype, requires_grad=True)
    for x in (base[:, 1:], base[:, :8, ::2, 1:], base[:, :8].contiguous(memory_format=torch.channels_last)) * 2:
        result = ops.depthwise_conv(x, w, padding=1)
        shared = torch.from_dlpack(result)
        assert torch.equal(shared, torch.nn.functional.conv2d(x, w, padding=1, groups=8))
        ops.scale(result, 0, out=result)
        assert not shared.any()
    before = base.clone()
    ops.scale(base[:, ::2, 1:], 2, out=base[:, ::2, 1:])
    before[:, ::2, 1:] *= 2
    assert torch.equal(base, before)


def test_work_is_ordered_on_the_callers_stream(cuda):
    torch = pytest.importorskip("torch")
    x = torch.zeros(1 << 20, device="cuda")
    ops.scale(ops.scale(x, 2, 1, out=x), 2)  # so that nothing is compiled, and the host runs ahead, below
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        x.fill_(3)
        result = ops.scale(ops.scale(x, 2, 1, out=x), 2)
        x += 1
        with torch.cuda.stream(torch.cuda.Stream()):
            assert torch.from_dlpack(result).unique().tolist() == [14]
        assert x.unique().tolist() == [8]
    assert isinstance(result, convolt.DeviceArray) and np.all(result.numpy() == 14)
