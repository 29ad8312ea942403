"""Turns a graph into a program: gives each stored tensor a buffer and a layout, and each group its kernels."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from convolt.backends.device import Gpu, Limits, Machine
from convolt.compiler.cpu_rules import CpuRules
from convolt.compiler.fusion import Group, fuse
from convolt.compiler.gpu_rules import GpuRules
from convolt.compiler.hopper_rules import HopperRules
from convolt.compiler.operands import Home, Operands
from convolt.compiler.packing import pack_conv_weights, pack_matrices
from convolt.compiler.program import Launch, Port, Precision, Program, Storage
from convolt.compiler.rules import Arithmetic, Choice, Rules
from convolt.errors import DeviceError
from convolt.graph.core import Graph, Tensor
from convolt.graph.movement import broadcast, transpose
from convolt.graph.primitives import Conv, Depthwise, MatMul, Window
from convolt.kernels.access import contiguous_axis
from convolt.kernels.conv.matmul_problem import MatMulProblem
from convolt.kernels.conv.problem import ConvProblem, ConvSpec, Packing
from convolt.kernels.layout import CHANNELS, ROW_MAJOR, Dense, Layout
from convolt.kernels.spec import KernelSpec
from convolt.scalar.dtypes import Array, DType
from convolt.scalar.index import Int, known, product


def compile_graph(
    graph: Graph, machine: Machine, limits: Limits, precision: Precision | None, layouts: Mapping[str, Layout] = {}
) -> Program:
    """With no `precision`, each tensor keeps its own type and every algorithm is direct, as operators need.

    Inputs and outputs are row-major unless `layouts` names them.
    """
    rules = (HopperRules if machine.is_hopper else GpuRules)(machine) if isinstance(machine, Gpu) else CpuRules(machine)
    return _Lowering(rules, limits, precision).program(graph, layouts)


def native_precision(graph: Graph) -> Precision:
    """That in which most of the graph's constants are stored."""
    votes = sum(t.value.size * (1 if t.dtype is DType.F16 else -1) for t in graph.tensors if t.value is not None)
    return "fp16" if votes > 0 else "fp32"


class _Lowering:
    def __init__(self, rules: Rules, limits: Limits, precision: Precision | None) -> None:
        self._rules, self._limits, self._precision = rules, limits, precision
        self._homes: dict[Tensor, Home] = {}
        self._buffers: list[Storage] = []
        self._launches: list[Launch] = []

    def program(self, graph: Graph, layouts: Mapping[str, Layout]) -> Program:
        inputs, outputs = (
            {name: self._allocate(tensor, tensor.dtype, layouts.get(name, ROW_MAJOR)) for name, tensor in side.items()}
            for side in (graph.inputs, graph.outputs)
        )
        self._homes = {graph.inputs[name]: home for name, home in inputs.items()}
        wanted = {graph.outputs[name]: home for name, home in outputs.items()}
        for group in fuse(graph, self._limits.buffers):
            self._homes[group.result] = self._add(group, wanted.get(group.result) or self._temporary(group.result))
        for name, home in outputs.items():
            if self._homes.get(graph.outputs[name]) != home:  # an input, a constant or a repeat needs a copy
                self._add(Group(graph.outputs[name]), home)

        used = {buffer for launch in self._launches for buffer in launch.buffers}
        buffers = tuple(each if i in used else replace(each, value=None) for i, each in enumerate(self._buffers))
        ports = _ports(graph.inputs, inputs), _ports(graph.outputs, outputs)
        return Program(self._precision, *ports, graph.requirements, buffers, tuple(self._launches))

    def _add(self, group: Group, home: Home, condition: Int = 1) -> Home:
        match group.anchor and group.anchor.op:
            case Depthwise() as op:
                self._add_depthwise(group, op, home)
            case Conv() as op:
                self._add_conv(group, op, home)
            case MatMul() as op:
                self._add_matmul(group, op, home)
            case _:
                operands = Operands(self._find_home)
                for kernel, applies in operands.exclusive(self._rules.map(operands.sink(group, home))):
                    self._launch("map", kernel, condition * applies, operands, [], 0)
        return home

    def _add_conv(self, group: Group, op: Conv, home: Home) -> None:
        assert group.anchor
        (x, weights), operands = group.anchor.inputs, Operands(self._find_home, reserved=1)
        outputs, inputs, *taps = known(weights.shape)
        source, sink = operands.source(x), operands.sink(group, home)
        problem = ConvProblem(source, sink, _three_windows(op), op.groups, inputs, outputs // op.groups)
        choices = self._rules.conv(problem, self._arithmetic(x, may_transform=weights.value is not None))
        label = f"conv {'x'.join(map(str, taps))} {inputs * op.groups}>{outputs}"
        flops = 2 * product(group.anchor.shape) * inputs * math.prod(taps)
        self._launch_packed(label, choices, operands, flops, lambda kernel: pack_conv_weights(weights, kernel))

    def _add_depthwise(self, group: Group, op: Depthwise, home: Home) -> None:
        assert group.anchor
        (x, weights), operands = group.anchor.inputs, Operands(self._find_home)
        source, sink, taps = operands.source(x), operands.sink(group, home), known(weights.shape[2:])
        stored = self._find_home(weights)
        if contiguous_axis(sink) == CHANNELS:  # then so should the weights' channels be
            order = (*range(1, weights.rank), 0)
            turned = self._store(transpose(weights, order))
            stored = replace(turned, layout=Dense(order))
        problem = ConvProblem(source, sink, _three_windows(op), 1, 1, op.multiplier)
        choices = self._rules.depthwise(
            problem, operands.stored(weights, stored or self._store(weights)), x.dtype.widened
        )
        for kernel, applies in operands.exclusive(choices):
            flops = 2 * product(group.anchor.shape) * math.prod(taps)
            self._launch(f"depthwise {'x'.join(map(str, taps))}", kernel, applies, operands, [], flops)

    def _add_matmul(self, group: Group, op: MatMul, home: Home) -> None:
        assert group.anchor
        (a, b), batch = group.anchor.inputs, group.anchor.shape[:-2]
        (depth, columns), arithmetic = known(b.shape[-2:]), self._arithmetic(a, sums=op.sums)
        label, flops = f"matmul {depth}>{columns}", 2 * product(group.anchor.shape) * depth

        operands, by_rows = Operands(self._find_home), (*range(len(batch)), len(batch) + 1, len(batch))
        factors = operands.source(a), operands.source(transpose(broadcast(b, (*batch, depth, columns)), by_rows))
        choices = self._rules.unpacked_matmul(*factors, operands.sink(group, home), arithmetic)
        for kernel, applies in operands.exclusive(choices):
            self._launch(label, kernel, applies, operands, [], flops)
        if choices:
            return

        operands, is_shared = Operands(self._find_home, reserved=1), product(b.shape[:-2]) == 1
        source, sink, b = (
            operands.source(a),
            operands.sink(group, home),
            b if is_shared else broadcast(b, (*batch, depth, columns)),
        )
        groups = 1 if is_shared else product(sink.shape[:-2])
        problem = MatMulProblem(source, sink, (Window(), Window(), Window()), groups, depth, columns)
        choices = self._rules.conv(problem, arithmetic)
        self._launch_packed(label, choices, operands, flops, lambda kernel: pack_matrices(b, kernel.packing))

    def _launch_packed(
        self, label: str, choices: Sequence[Choice], operands: Operands, flops: Int, pack: Callable[[ConvSpec], Tensor]
    ) -> None:
        """Tile classes that want their weights in the same order share them."""
        classes: dict[Packing, list[tuple[ConvSpec, Int]]] = {}
        for kernel, applies in operands.exclusive(choices):
            assert isinstance(kernel, ConvSpec)
            classes.setdefault(kernel.packing, []).append((kernel, applies))
        for alike in classes.values():
            weights = self._store(pack(alike[0][0]), sum(applies for _, applies in alike))
            for kernel, applies in alike:
                self._launch(label, kernel, applies, operands, [weights.buffer], flops)

    def _launch(
        self, label: str, kernel: KernelSpec, condition: Int, operands: Operands, reserved: list[int], flops: Int
    ) -> None:
        if len(operands.parameters) > self._limits.parameters:
            raise DeviceError(f"{label} depends on more open sizes than the device can take; fix some input sizes")
        buffers = (*reserved, *operands.buffers)
        self._launches.append(Launch(label, kernel, condition, buffers, tuple(operands.parameters), flops))

    def _arithmetic(self, x: Tensor, sums: DType | None = None, may_transform: bool = False) -> Arithmetic:
        by_precision = {None: x.dtype, "fp16": DType.F16, "fp32": DType.F32}[self._precision]
        factors = by_precision if x.dtype.is_float else x.dtype
        return Arithmetic(factors, sums or x.dtype.widened, may_transform and self._precision is not None)

    def _temporary(self, tensor: Tensor) -> Home:
        by_precision = {None: tensor.dtype, "fp16": self._rules.half_storage, "fp32": DType.F32}[self._precision]
        channels = tensor.shape[CHANNELS] if tensor.rank >= 3 else None
        layout = self._rules.layout(channels) if isinstance(channels, int) else ROW_MAJOR
        return self._allocate(tensor, by_precision if tensor.dtype.is_float else tensor.dtype, layout)

    def _store(self, weights: Tensor, condition: Int = 1) -> Home:
        """Row-major. Constants are there already, and the others get a kernel."""
        home = self._find_home(weights)
        if home and home.layout == ROW_MAJOR:
            return home
        return self._add(Group(weights), self._allocate(weights, weights.dtype, ROW_MAJOR), condition)

    def _find_home(self, tensor: Tensor) -> Home | None:
        if tensor.value is not None and tensor not in self._homes:
            self._homes[tensor] = self._allocate(tensor, tensor.dtype, ROW_MAJOR, np.ascontiguousarray(tensor.value))
        return self._homes.get(tensor)

    def _allocate(self, tensor: Tensor, dtype: DType, layout: Layout, value: Array | None = None) -> Home:
        self._buffers.append(Storage(dtype, layout.elements(tensor.shape), value))
        return Home(len(self._buffers) - 1, dtype, layout)


def _three_windows(op: Conv) -> tuple[Window, Window, Window]:
    """The padding at the far end shows only in the output's size, so kernels need not differ by it."""
    deep, down, right = (replace(window, after=0) for window in (Window(), Window(), *op.windows)[-3:])
    return deep, down, right


def _ports(tensors: Mapping[str, Tensor], homes: Mapping[str, Home]) -> tuple[Port, ...]:
    return tuple(Port(name, x.shape, x.dtype, homes[name].layout, homes[name].buffer) for name, x in tensors.items())
