"""The kernels that only models have assemble for CUDA, which needs no device."""

import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

from convolt.backends.cuda.adapter import describe_gpu
from convolt.backends.cuda.hopper_emitter import HopperEmitter
from convolt.backends.device import Limits
from convolt.compiler.lowering import compile_graph
from tests.sample import model_kernels, pairs


@pytest.mark.parametrize(("architecture", "capability"), [("sm_75", (7, 5)), ("sm_90a", (9, 0))])
def test_reductions_gathers_scatters_pairs_and_the_overflow_flag_assemble(architecture, capability, tmp_path):
    ptxas = next(Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin/ptxas"), None) or shutil.which("ptxas")
    if not ptxas:
        pytest.skip("ptxas is missing")
    gpu = describe_gpu(capability, 100, 1024, (227 if capability == (9, 0) else 64) << 10)
    limits = Limits(64, 256, 1 << 40, 1 << 31, 1 << 40)
    program = compile_graph(model_kernels()[0], gpu, limits, "fp16")
    assert program.overflow is not None
    paired = compile_graph(pairs(64)[0], gpu, limits, "fp16").launches
    kinds = {"conv_then_depthwise", "bottleneck"} | ({"chained_conv"} if gpu.is_hopper else set())
    assert kinds <= {launch.kernel.name for launch in paired}
    for launch in program.launches + paired:
        ptx = HopperEmitter(launch.kernel.trace(len(launch.parameters)), capability).to_ptx()
        (tmp_path / "kernel.ptx").write_text(ptx)
        command = [ptxas, "-arch", architecture, "-o", "kernel.cubin", "kernel.ptx"]
        report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert report.returncode == 0 and "Performance Loss" not in report.stderr, report.stderr
