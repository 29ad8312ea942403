"""Turns a graph into a program: gives each stored tensor a buffer and a layout, and each group its kernels."""

import math

import numpy as np

from convolt.backends.device import Gpu, Limits, Machine
from convolt.compiler import cpu_rules, gpu_rules
from convolt.compiler.fusion import Group, fuse
from convolt.compiler.operands import Home, Operands
from convolt.compiler.packing import pack_weights
from convolt.compiler.program import Choice, Launch, Port, Precision, Program, Storage
from convolt.errors import DeviceError
from convolt.graph.core import Graph, Tensor
from convolt.graph.primitives import Conv, Window
from convolt.kernels.conv.problem import ConvProblem, ConvSpec
from convolt.kernels.layout import CHANNELS, Layout
from convolt.scalar.dtypes import Array, DType
from convolt.scalar.index import Int, known, product


def compile_graph(graph: Graph, machine: Machine, limits: Limits, precision: Precision | None = None) -> Program:
    return _Lowering(graph, machine, limits, precision or native_precision(graph)).program()


def native_precision(graph: Graph) -> Precision:
    """That in which most of the graph's constants are stored."""
    votes = sum(t.value.size * (1 if t.dtype is DType.F16 else -1) for t in graph.tensors if t.value is not None)
    return "fp16" if votes > 0 else "fp32"


class _Lowering:
    def __init__(self, graph: Graph, machine: Machine, limits: Limits, precision: Precision) -> None:
        self._graph, self._limits, self._precision = graph, limits, precision
        self._rules = (
            gpu_rules.GpuRules(machine, precision) if isinstance(machine, Gpu) else cpu_rules.CpuRules(machine)
        )
        self._homes: dict[Tensor, Home] = {}
        self._buffers: list[Storage] = []
        self._launches: list[Launch] = []

    def program(self) -> Program:
        graph = self._graph
        for tensor in graph.inputs.values():
            self._homes[tensor] = self._allocate(tensor, tensor.dtype, Layout())
        inputs = tuple(Port(name, x.shape, x.dtype, self._homes[x].buffer) for name, x in graph.inputs.items())
        wanted, unclaimed = set(graph.outputs.values()), set()
        for group in fuse(graph, self._limits.buffers):
            result = group.result
            is_output = result in wanted
            dtype = result.dtype if is_output or not result.dtype.is_float else self._rules.storage
            self._homes[result] = self._add(group, dtype, Layout() if is_output else self._layout(result))
            unclaimed.add(result)
        outputs = []
        for name, y in graph.outputs.items():  # an input, a constant or a repeat is copied to a buffer of its own
            home = self._homes[y] if y in unclaimed else self._add(Group(y), y.dtype, Layout())
            outputs.append(Port(name, y.shape, y.dtype, home.buffer))
            unclaimed.discard(y)
        buffers, launches = tuple(self._buffers), tuple(self._launches)
        return Program(self._precision, inputs, tuple(outputs), graph.requirements, buffers, launches)

    def _layout(self, tensor: Tensor) -> Layout:
        channels = tensor.shape[CHANNELS] if tensor.rank >= 3 else None
        return self._rules.layout(channels) if isinstance(channels, int) else Layout()

    def _add(self, group: Group, dtype: DType, layout: Layout) -> Home:
        home = self._allocate(group.result, dtype, layout)
        if group.anchor:
            self._add_conv(group, home)
        else:
            operands = Operands(self._find_home)
            self._launch("map", [Choice(self._rules.map(operands.sink(group, home)))], operands, [], 0)
        return home

    def _add_conv(self, group: Group, home: Home) -> None:
        assert group.anchor and isinstance(group.anchor.op, Conv)
        conv = group.anchor.op
        (x, weights), operands = group.anchor.inputs, Operands(self._find_home, reserved=1)
        outputs, inputs, *taps = known(weights.shape)
        deep, down, right = (Window(), Window(), *conv.windows)[-3:]
        problem = ConvProblem(
            operands.source(x),
            operands.sink(group, home),
            (deep, down, right),
            conv.groups,
            inputs,
            outputs // conv.groups,
        )
        choices = self._rules.conv(problem, has_constant_weights=weights.value is not None)
        kernel = choices[0].kernel
        assert isinstance(kernel, ConvSpec)
        packed = pack_weights(weights, kernel)  # every tile class of a problem packs them alike
        packed_home = self._find_home(packed) or self._add(Group(packed), packed.dtype, Layout())
        label = f"conv {'x'.join(map(str, taps))} {inputs * conv.groups}>{outputs}"
        flops = 2 * product(group.anchor.shape) * inputs * math.prod(taps)
        self._launch(label, choices, operands, [packed_home.buffer], flops)

    def _launch(self, label: str, choices: list[Choice], operands: Operands, reserved: list[int], flops: Int) -> None:
        if len(operands.parameters) > self._limits.parameters:
            raise DeviceError(f"{label} depends on more open sizes than the device can take; fix some input sizes")
        buffers = (*reserved, *operands.buffers)
        self._launches.append(Launch(label, tuple(choices), buffers, tuple(operands.parameters), flops))

    def _find_home(self, tensor: Tensor) -> Home | None:
        if tensor.value is not None and tensor not in self._homes:
            self._homes[tensor] = self._allocate(tensor, tensor.dtype, Layout(), np.ascontiguousarray(tensor.value))
        return self._homes.get(tensor)

    def _allocate(self, tensor: Tensor, dtype: DType, layout: Layout, value: Array | None = None) -> Home:
        self._buffers.append(Storage(dtype, product(layout.padded(tensor.shape)), value))
        return Home(len(self._buffers) - 1, dtype, layout)
