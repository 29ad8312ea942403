"""Turns a graph into a program: gives each stored tensor a buffer and a layout, and each group its kernels."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from convolt.backends.device import Gpu, Limits, Machine
from convolt.compiler.cpu_rules import CpuRules
from convolt.compiler.folding import fold_factors
from convolt.compiler.fusion import Group, fuse
from convolt.compiler.gpu_rules import GpuRules
from convolt.compiler.hopper_rules import HopperRules
from convolt.compiler.operands import Home, Operands
from convolt.compiler.packing import pack_conv_weights, pack_matrices
from convolt.compiler.program import Launch, Port, Precision, Program, Storage
from convolt.compiler.rules import Arithmetic, Choice, Rules
from convolt.compiler.traits import find_traits, magnitude
from convolt.compiler.tuned import Winner, task_of
from convolt.errors import DeviceError
from convolt.graph.core import Graph, Tensor
from convolt.graph.movement import broadcast, transpose
from convolt.graph.primitives import Conv, Depthwise, MatMul, Reduce, Scatter, Window
from convolt.kernels.access import contiguous_axis
from convolt.kernels.conv.matmul_problem import MatMulProblem
from convolt.kernels.conv.problem import ConvProblem, ConvSpec, Packing
from convolt.kernels.formula import Sink
from convolt.kernels.layout import CHANNELS, ROW_MAJOR, Dense, Layout
from convolt.kernels.reduce import ReduceProblem, Stage
from convolt.kernels.spec import KernelSpec
from convolt.scalar.dtypes import LARGEST_HALF, Array, DType
from convolt.scalar.index import Int, known, product

_SMALL_HALF = 2.0**-13  # twice the least fp16 that has all its digits


def compile_graph(
    graph: Graph,
    machine: Machine,
    limits: Limits,
    precision: Precision | None,
    layouts: Mapping[str, Layout] = {},
    sums: DType | None = None,
    winners: Sequence[Winner] = (),
) -> Program:
    """With no `precision`, each tensor keeps its own type and every algorithm is direct, as operators need.

    Inputs and outputs are row-major unless `layouts` names them. `sums` may allow narrower sums of products.
    """
    graph = fold_factors(graph) if precision else graph
    return _Lowering(graph, rules_for(machine), limits, precision, sums, winners).program(layouts)


def rules_for(machine: Machine) -> Rules:
    return (HopperRules if machine.is_hopper else GpuRules)(machine) if isinstance(machine, Gpu) else CpuRules(machine)


class _Lowering:
    def __init__(
        self,
        graph: Graph,
        rules: Rules,
        limits: Limits,
        precision: Precision | None,
        sums: DType | None,
        winners: Sequence[Winner],
    ) -> None:
        self._winners: dict[str, list[Choice]] = {}
        for winner in winners:
            self._winners.setdefault(winner.task, []).append(winner.choice)
        self._graph, self._rules, self._limits, self._precision, self._sums = graph, rules, limits, precision, sums
        self._traits = find_traits(graph)
        self._homes: dict[Tensor, Home] = {}
        self._buffers: list[Storage] = []
        self._launches: list[Launch] = []
        self._flag: int | None = None
        if precision == "fp16" and rules.half_storage is DType.F16:
            self._flag, self._buffers = 0, [Storage(DType.U32, 1)]

    def program(self, layouts: Mapping[str, Layout]) -> Program:
        graph = self._graph
        inputs, outputs = (
            {name: self._allocate(tensor, tensor.dtype, layouts.get(name, ROW_MAJOR)) for name, tensor in side.items()}
            for side in (graph.inputs, graph.outputs)
        )
        self._homes = {graph.inputs[name]: home for name, home in inputs.items()}
        wanted = {graph.outputs[name]: home for name, home in outputs.items()}
        for group in fuse(graph, self._limits.buffers - (self._flag is not None)):
            self._homes[group.result] = self._add(group, wanted.get(group.result) or self._temporary(group.result))
        for name, home in outputs.items():
            tensor = graph.outputs[name]
            if self._homes.get(tensor) != home and 0 not in tensor.shape:  # an input, a constant or a repeat
                self._add_map(Group((tensor,)), home)

        used = {buffer for launch in self._launches for buffer in launch.buffers}
        buffers = tuple(each if i in used else replace(each, value=None) for i, each in enumerate(self._buffers))
        ports, flag = (_ports(graph.inputs, inputs), _ports(graph.outputs, outputs)), self._flag
        launches = tuple(self._launches)
        return Program(self._precision, *ports, graph.requirements, buffers, launches, flag if flag in used else None)

    def _add(self, group: Group, home: Home) -> Home:
        match group.members[0].op:
            case Depthwise() as op:
                self._add_depthwise(group, op, home)
            case Conv() as op:
                self._add_conv(group, op, home)
            case MatMul() as op:
                self._add_matmul(group, op, home)
            case Reduce() as op:
                self._add_reduce(group, op, home)
            case Scatter() as op:
                self._add_scatter(group.result, op, home)
            case _:
                self._add_map(group, home)
        return home

    def _add_map(self, group: Group, home: Home, condition: Int = 1, is_watched: bool = False) -> None:
        operands = Operands(self._find_home)
        sink = operands.sink(group, home, self._flag if is_watched else self._watch(group.result, home.dtype))
        self._launch_each("map", self._rules.map(sink), operands, 0, condition)

    def _add_scatter(self, tensor: Tensor, op: Scatter, home: Home) -> None:
        self._add_map(Group(tensor.inputs[:1]), home)
        operands = Operands(self._find_home)
        sink = operands.scattering_sink(tensor, op, home, self._watch(tensor, home.dtype))
        self._launch_each("scatter", self._rules.map(sink), operands, 0)

    def _add_reduce(self, group: Group, op: Reduce, home: Home) -> None:
        operands, anchors, stages = Operands(self._find_home), group.anchors, []
        for anchor in anchors:
            assert isinstance(anchor.op, Reduce)
            stages.append(Stage(anchor.op.function, anchor.dtype.widened, operands.source(anchor.inputs[0], anchors)))
        problem = ReduceProblem(tuple(stages), op.axes, self._sink(operands, group, home))
        label, flops = "reduce " + ", ".join(each.function for each in stages), product(anchors[0].inputs[0].shape)
        self._launch_each(label, self._rules.reduce(problem), operands, flops * len(stages))

    def _add_conv(self, group: Group, op: Conv, home: Home) -> None:
        anchor = group.members[0]
        (x, weights), operands = anchor.inputs, Operands(self._find_home, reserved=1)
        outputs, inputs, *taps = known(weights.shape)
        arithmetic = self._arithmetic(x, weights, may_transform=weights.value is not None)
        source = operands.source(x, flag=self._watch(x, arithmetic.factors))
        sink = self._sink(operands, group, home, arithmetic)
        problem = ConvProblem(source, sink, _three_windows(op), op.groups, inputs, outputs // op.groups)
        label = f"conv {'x'.join(map(str, taps))} {inputs * op.groups}>{outputs}"
        flops = 2 * product(anchor.shape) * inputs * math.prod(taps)
        self._launch_packed(
            label, problem, arithmetic, operands, flops, lambda kernel: pack_conv_weights(weights, kernel)
        )

    def _add_depthwise(self, group: Group, op: Depthwise, home: Home) -> None:
        anchor = group.members[0]
        (x, weights), operands = anchor.inputs, Operands(self._find_home)
        source, sink, taps = operands.source(x), self._sink(operands, group, home), known(weights.shape[2:])
        stored = self._find_home(weights)
        if contiguous_axis(sink) == CHANNELS:  # then so should the weights' channels be
            order = (*range(1, weights.rank), 0)
            turned = self._store(transpose(weights, order))
            stored = replace(turned, layout=Dense(order))
        problem = ConvProblem(source, sink, _three_windows(op), 1, 1, op.multiplier)
        choices = self._rules.depthwise(
            problem, operands.stored(weights, stored or self._store(weights)), x.dtype.widened
        )
        flops = 2 * product(anchor.shape) * math.prod(taps)
        self._launch_each(f"depthwise {'x'.join(map(str, taps))}", choices, operands, flops)

    def _add_matmul(self, group: Group, op: MatMul, home: Home) -> None:
        anchor = group.members[0]
        (a, b), batch = anchor.inputs, anchor.shape[:-2]
        (depth, columns), arithmetic = known(b.shape[-2:]), self._arithmetic(a, b, op.sums)
        label, flops = f"matmul {depth}>{columns}", 2 * product(anchor.shape) * depth

        operands, by_rows = Operands(self._find_home), (*range(len(batch)), len(batch) + 1, len(batch))
        factors = operands.source(a), operands.source(transpose(broadcast(b, (*batch, depth, columns)), by_rows))
        sink = self._sink(operands, group, home)
        if b.value is None and (choices := self._rules.unpacked_matmul(*factors, sink, arithmetic)):
            self._launch_each(label, choices, operands, flops)
            return

        operands, is_shared = Operands(self._find_home, reserved=1), product(b.shape[:-2]) == 1
        source = operands.source(a, flag=self._watch(a, arithmetic.factors))
        sink = self._sink(operands, group, home, arithmetic)
        b = b if is_shared else broadcast(b, (*batch, depth, columns))
        groups = 1 if is_shared else product(sink.shape[:-2])
        problem = MatMulProblem(source, sink, (Window(), Window(), Window()), groups, depth, columns)
        self._launch_packed(
            label, problem, arithmetic, operands, flops, lambda kernel: pack_matrices(b, kernel.packing)
        )

    def _launch_each(
        self, label: str, choices: Sequence[Choice], operands: Operands, flops: Int, condition: Int = 1
    ) -> None:
        for kernel, applies in operands.exclusive(self._with_winners(choices)):
            self._launch(label, kernel, condition * applies, operands, [], flops)

    def _launch_packed(
        self,
        label: str,
        problem: ConvProblem,
        arithmetic: Arithmetic,
        operands: Operands,
        flops: Int,
        pack: Callable[[ConvSpec], Tensor],
    ) -> None:
        """Tile classes that want their weights in the same order share them."""
        classes: dict[Packing, list[tuple[ConvSpec, Int]]] = {}
        for kernel, applies in operands.exclusive(
            self._with_winners(self._rules.conv(problem, arithmetic), arithmetic)
        ):
            assert isinstance(kernel, ConvSpec)
            classes.setdefault(kernel.packing, []).append((kernel, applies))
        for alike in classes.values():
            weights = self._store(pack(alike[0][0]), sum(applies for _, applies in alike))
            for kernel, applies in alike:
                self._launch(label, kernel, applies, operands, [weights.buffer], flops, arithmetic)

    def _with_winners(self, choices: Sequence[Choice], arithmetic: Arithmetic | None = None) -> list[Choice]:
        return [*(self._winners.get(task_of(choices[0].kernel, arithmetic), ()) if self._winners else ()), *choices]

    def _launch(
        self,
        label: str,
        kernel: KernelSpec,
        condition: Int,
        operands: Operands,
        reserved: list[int],
        flops: Int,
        arithmetic: Arithmetic | None = None,
    ) -> None:
        if len(operands.parameters) > self._limits.parameters:
            raise DeviceError(f"{label} depends on more open sizes than the device can take; fix some input sizes")
        buffers = (*reserved, *operands.buffers)
        self._launches.append(Launch(label, kernel, condition, buffers, tuple(operands.parameters), flops, arithmetic))

    def _sink(self, operands: Operands, group: Group, home: Home, arithmetic: Arithmetic | None = None) -> Sink:
        sums_flag = self._watch(group.members[0], arithmetic.sums) if arithmetic else None
        return operands.sink(group, home, self._watch(group.result, home.dtype), sums_flag)

    def _watch(self, tensor: Tensor, dtype: DType) -> int | None:
        """The flag for overflow, if it is our choice and not the model's that `tensor` becomes fp16."""
        return self._flag if dtype is DType.F16 and tensor.dtype is not dtype else None

    def _arithmetic(
        self, x: Tensor, weights: Tensor, sums: DType | None = None, may_transform: bool = False
    ) -> Arithmetic:
        factors = x.dtype
        if self._precision and x.dtype.is_float:
            factors = DType.F16 if self._precision == "fp16" and _suits_half(weights) else DType.F32
        elif x.dtype is DType.I32 and max(magnitude(x), magnitude(weights)) < 1 << 15:
            factors = DType.I16
        sums = sums or (self._sums if factors is DType.F16 else None) or x.dtype.widened
        return Arithmetic(factors, sums, may_transform and self._precision is not None)

    def _temporary(self, tensor: Tensor) -> Home:
        traits, dtype = self._traits[tensor], tensor.dtype
        if self._precision and dtype.is_float:
            dtype = self._rules.half_storage if self._precision == "fp16" and traits.is_activation else DType.F32
        channels = tensor.shape[CHANNELS] if tensor.rank >= 3 and traits.has_channels else None
        return self._allocate(tensor, dtype, self._rules.layout(channels) if isinstance(channels, int) else ROW_MAJOR)

    def _store(self, weights: Tensor, condition: Int = 1) -> Home:
        """Row-major. Constants are there already, and the others get a kernel."""
        home = self._find_home(weights)
        if not home or home.layout != ROW_MAJOR:
            home = self._allocate(weights, weights.dtype, ROW_MAJOR)
            self._add_map(Group((weights,)), home, condition, is_watched=weights.dtype is DType.F16)
        return home

    def _find_home(self, tensor: Tensor) -> Home | None:
        if tensor.value is not None and tensor not in self._homes:
            self._homes[tensor] = self._allocate(tensor, tensor.dtype, ROW_MAJOR, np.ascontiguousarray(tensor.value))
        return self._homes.get(tensor)

    def _allocate(self, tensor: Tensor, dtype: DType, layout: Layout, value: Array | None = None) -> Home:
        self._buffers.append(Storage(dtype, layout.elements(tensor.shape), value))
        return Home(len(self._buffers) - 1, dtype, layout)


def _suits_half(weights: Tensor) -> bool:
    """Whether the largest weight is within fp16's range, and not so small that the others would lose their digits."""
    if weights.value is None:
        return True
    largest = max(weights.value.max(), -weights.value.min())
    return bool(largest == 0 or _SMALL_HALF <= largest <= LARGEST_HALF)


def _three_windows(op: Conv) -> tuple[Window, Window, Window]:
    """The padding at the far end shows only in the output's size, so kernels need not differ by it."""
    deep, down, right = (replace(window, after=0) for window in (Window(), Window(), *op.windows)[-3:])
    return deep, down, right


def _ports(tensors: Mapping[str, Tensor], homes: Mapping[str, Home]) -> tuple[Port, ...]:
    return tuple(Port(name, x.shape, x.dtype, homes[name].layout, homes[name].buffer) for name, x in tensors.items())
