"""The rules keep within the limits of GPUs that the tests do not run on."""

import numpy as np
import pytest

from convolt.backends.device import Gpu, Limits
from convolt.backends.vulkan.emitter import Dialect, emit
from convolt.compiler.lowering import compile_graph
from convolt.graph.build import constant, placeholder
from convolt.graph.convolution import conv
from convolt.graph.core import Graph, open_size
from convolt.lang import FragmentLayout, MatrixUnit

SPREAD = FragmentLayout(((0, 2), (0, 4), (1, 0), (2, 0), (4, 0)), ((0, 1), (0, 8), (8, 0)))
COPIED = FragmentLayout(((1, 0), (2, 0), (4, 0), (8, 0), (0, 0)), ((0, 1), (0, 2), (0, 4), (0, 8)))
COLUMNS = FragmentLayout(((0, 1), (0, 2), (0, 4), (0, 8), (1, 0)), ((2, 0), (4, 0), (8, 0)))
GPUS = {
    "the least that Vulkan allows": Gpu(4, 4, 128, 16384, 64),
    "wide subgroups": Gpu(36, 64, 256, 32768, 128),
    "fragments spread over threads": Gpu(132, 32, 1024, 49152, 128, (MatrixUnit(16, 16, 16, SPREAD, SPREAD, SPREAD),)),
    "fragments copied between threads": Gpu(
        96, 32, 1024, 65536, 128, (MatrixUnit(16, 16, 16, COPIED, COPIED, COLUMNS),)
    ),
}


@pytest.mark.parametrize("name", GPUS)
@pytest.mark.parametrize(
    ("inputs", "outputs", "taps", "stride"),
    [(3, 64, 3, 1), (64, 64, 3, 1), (128, 3, 3, 1), (32, 200, 11, 4), (8, 8, 16, 15)],
)
def test_every_tile_class_fits_and_shares_its_weights_with_those_of_its_schedule(name, inputs, outputs, taps, stride):
    gpu, x = GPUS[name], placeholder((1, inputs, open_size(0), open_size(1)))
    y = conv(x, constant(np.ones((outputs, inputs, taps, taps), "f4")), stride=(stride, stride))
    launches = compile_graph(Graph({"x": x}, {"y": y}), gpu, Limits(4, 31, 1 << 27, 1 << 31, 1 << 30), "fp16").launches
    assert len({launch.kernel.packing for launch in launches}) == len({type(launch.kernel) for launch in launches})
    for launch in launches:
        function = launch.kernel.trace(len(launch.parameters))
        assert function.threads <= gpu.max_threads and sum(each.nbytes for each in function.shared) <= gpu.shared_bytes
        assert emit(function, Dialect(float16=True, preserves_nan=True, int64=True))
