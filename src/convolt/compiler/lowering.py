"""Turns a graph into a program: gives each group its kernels, and each pair of groups those that compute both."""

from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from convolt.backends.device import Gpu, Limits, Machine
from convolt.compiler.cpu_rules import CpuRules
from convolt.compiler.folding import fold_factors
from convolt.compiler.fusion import Group, fuse
from convolt.compiler.gpu_rules import GpuRules
from convolt.compiler.homes import Home, Homes
from convolt.compiler.hopper_rules import HopperRules
from convolt.compiler.layers import Layer, Layers, flops_of, label_of
from convolt.compiler.operands import Operands
from convolt.compiler.program import Launch, Port, Precision, Program
from convolt.compiler.quantized import multiply_integers
from convolt.compiler.reach import reaches
from convolt.compiler.rules import Arithmetic, Choice, Rules
from convolt.compiler.tap_splitting import split_taps
from convolt.compiler.tuned import Winner, task_of
from convolt.errors import DeviceError
from convolt.graph.core import Graph, Tensor
from convolt.graph.movement import broadcast, transpose
from convolt.graph.primitives import Conv, Depthwise, MatMul, Reduce, Scatter
from convolt.kernels.access import contiguous_axis, reads_on_chip
from convolt.kernels.conv.problem import ConvSpec, Packing
from convolt.kernels.formula import Sink, Source
from convolt.kernels.layout import CHANNELS, ON_CHIP, ROW_MAJOR, Dense, Layout
from convolt.kernels.reduce import ReduceProblem, Stage
from convolt.kernels.spec import KernelSpec
from convolt.scalar.dtypes import DType
from convolt.scalar.index import Int, product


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
    rules = rules_for(machine)
    if precision:
        graph = multiply_integers(graph) if rules.prefers_integers else graph
        graph = split_taps(fold_factors(graph), partial(rules.splits_taps, is_half=precision == "fp16"))
    return _Lowering(graph, rules, limits, precision, sums, winners).program(layouts)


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
        self._graph, self._rules, self._limits, self._precision = graph, rules, limits, precision
        self._homes = Homes(graph, rules, precision)
        self._layers = Layers(self._homes, precision, sums)
        self._uses = Counter([*graph.outputs.values(), *(x for tensor in graph.tensors for x in tensor.inputs)])
        self._packed: dict[tuple[Tensor, Packing], Home] = {}
        self._launches: list[Launch] = []

    def program(self, layouts: Mapping[str, Layout]) -> Program:
        graph, homes = self._graph, self._homes
        inputs, outputs = (
            {name: homes.allocate(tensor, tensor.dtype, layouts.get(name, ROW_MAJOR)) for name, tensor in side.items()}
            for side in (graph.inputs, graph.outputs)
        )
        homes.settled |= {graph.inputs[name]: home for name, home in inputs.items()}
        wanted = {graph.outputs[name]: home for name, home in outputs.items()}
        groups = fuse(graph, self._limits.buffers - (homes.flag is not None))
        self._add_all(deque((group, wanted.get(group.result) or homes.temporary(group.result)) for group in groups))
        for name, home in outputs.items():
            tensor = graph.outputs[name]
            if homes.settled.get(tensor) != home and 0 not in tensor.shape:  # an input, a constant or a repeat
                self._add_map(Group((tensor,)), home)

        used = {buffer for launch in self._launches for buffer in launch.buffers}
        buffers = tuple(each if i in used else replace(each, value=None) for i, each in enumerate(homes.buffers))
        ports, flag = (_ports(graph.inputs, inputs), _ports(graph.outputs, outputs)), homes.flag
        launches, flag = tuple(self._launches), flag if flag in used else None
        counts = reaches(graph, self._limits.span_elements)
        return Program(self._precision, *ports, graph.requirements, buffers, launches, flag, counts)

    def _add_all(self, pending: deque[tuple[Group, Home]]) -> None:
        """Where neighbours have a kernel together at some sizes, they run apart at the others."""
        while pending:
            taken = [pending.popleft()]
            together = self._add_pair(*taken[0], *pending[0]) if pending else 0
            if together != 0:
                taken.append(pending.popleft())
            for group, home in taken:
                if together != 1:
                    self._add(group, home, together < 1)
                self._homes.settled[group.result] = home

    def _add(self, group: Group, home: Home, condition: Int) -> None:
        """Only products have a `condition`."""
        match group.members[0].op:
            case Depthwise():
                operands = Operands(self._homes.find, condition=condition)
                layer = self._layers.describe(group, home, operands)
                weights = self._depthwise_weights(layer, operands)
                choices = self._rules.depthwise(layer.problem, weights, layer.arithmetic.sums)
                self._launch_each(label_of(layer.anchor), choices, operands, flops_of(layer.anchor))
            case Conv() | MatMul():
                if not self._add_unpacked(group, home):
                    operands = Operands(self._homes.find, reserved=1, condition=condition)
                    layer = self._layers.describe(group, home, operands)
                    self._launch_packed([layer], self._rules.conv(layer.problem, layer.arithmetic), operands)
            case Reduce() as op:
                self._add_reduce(group, op, home)
            case Scatter() as op:
                self._add_scatter(group.result, op, home)
            case _:
                self._add_map(group, home)

    def _add_pair(self, first: Group, middle: Home, second: Group, home: Home) -> Int:
        """The kernels, if any, in which one product hands its result to the next. Gives their condition."""
        if not first.leads(second):
            return 0
        is_depthwise, on_chip = isinstance(second.members[0].op, Depthwise), replace(middle, buffer=ON_CHIP)
        is_kept = self._uses[first.result] > 1
        operands = Operands(self._homes.find, reserved=2 - is_depthwise)
        lead = self._layers.describe(first, middle if is_kept else on_chip, operands)
        self._homes.settled[first.result] = on_chip
        follower = self._layers.describe(second, home, operands)
        del self._homes.settled[first.result]
        problems, choices = (lead.problem, follower.problem), list[Choice]()
        if is_depthwise and not is_kept and follower.arithmetic.sums is DType.F32:
            weights = self._depthwise_weights(follower, operands)
            choices = self._rules.conv_then_depthwise(*problems, weights, lead.arithmetic)
        elif not is_depthwise and lead.arithmetic.types == follower.arithmetic.types:
            choices = self._rules.conv_then_conv(*problems, lead.arithmetic)
        fits = operands.slots <= self._limits.buffers and len(operands.parameters) <= self._limits.parameters
        fits &= not reads_on_chip(follower.problem.out)  # the follower's epilogue cannot have it too
        return self._launch_packed([lead, follower], choices, operands) if choices and fits else 0

    def _add_unpacked(self, group: Group, home: Home) -> bool:
        """A product of two computed matrices, if the machine takes them as they are."""
        anchor = group.members[0]
        (a, b), batch = anchor.inputs, anchor.shape[:-2]
        if not isinstance(anchor.op, MatMul) or b.value is not None:
            return False
        operands, by_rows = Operands(self._homes.find), (*range(len(batch)), len(batch) + 1, len(batch))
        factors = operands.source(a), operands.source(transpose(broadcast(b, (*batch, *b.shape[-2:])), by_rows))
        sink = self._sink(operands, group, home)
        if choices := self._rules.unpacked_matmul(*factors, sink, self._layers.arithmetic(anchor)):
            self._launch_each(label_of(anchor), choices, operands, flops_of(anchor))
        return bool(choices)

    def _add_map(self, group: Group, home: Home, condition: Int = 1, is_watched: bool = False) -> None:
        operands = Operands(self._homes.find, condition=condition)
        sink = operands.sink(group, home, self._homes.flag) if is_watched else self._sink(operands, group, home)
        self._launch_each("map", self._rules.map(sink), operands, 0)

    def _add_scatter(self, tensor: Tensor, op: Scatter, home: Home) -> None:
        self._add_map(Group(tensor.inputs[:1]), home)
        operands = Operands(self._homes.find)
        sink = operands.scattering_sink(tensor, op, home, self._homes.watch(tensor, home.dtype))
        self._launch_each("scatter", self._rules.map(sink), operands, 0)

    def _add_reduce(self, group: Group, op: Reduce, home: Home) -> None:
        operands, anchors, stages = Operands(self._homes.find), group.anchors, []
        for anchor in anchors:
            assert isinstance(anchor.op, Reduce)
            stages.append(Stage(anchor.op.function, anchor.dtype.widened, operands.source(anchor.inputs[0], anchors)))
        problem = ReduceProblem(tuple(stages), op.axes, self._sink(operands, group, home))
        label, flops = "reduce " + ", ".join(each.function for each in stages), product(anchors[0].inputs[0].shape)
        self._launch_each(label, self._rules.reduce(problem), operands, flops * len(stages))

    def _launch_each(self, label: str, choices: Sequence[Choice], operands: Operands, flops: Int) -> None:
        for kernel, applies in operands.exclusive(self._with_winners(choices)):
            self._launch(label, kernel, applies, operands, [], flops)

    def _launch_packed(self, layers: Sequence[Layer], choices: Sequence[Choice], operands: Operands) -> Int:
        """Tile classes that want their weights in the same order share them. Gives the condition that any runs."""
        anchors = [layer.anchor for layer in layers]
        label, flops = ", ".join(map(label_of, anchors)), sum(map(flops_of, anchors))
        classes: dict[tuple[Packing, ...], dict[KernelSpec, Int]] = {}
        for kernel, applies in operands.exclusive(self._with_winners(choices, layers[0].arithmetic)):
            assert isinstance(kernel, ConvSpec)
            alike = classes.setdefault(kernel.packings, {})
            alike[kernel] = alike.get(kernel, 0) + applies
        for packings, alike in classes.items():
            weights = [self._pack(*each, sum(alike.values())).buffer for each in zip(layers, packings, strict=False)]
            for kernel, applies in alike.items():
                self._launch(label, kernel, applies, operands, weights, flops, layers[0].arithmetic)
        is_certain = any(choice.condition == 1 for choice in choices)
        return 1 if is_certain else sum(applies for alike in classes.values() for applies in alike.values())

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
        arguments = (*reserved, *operands.buffers), tuple(operands.results), tuple(operands.parameters)
        self._launches.append(Launch(label, kernel, condition, *arguments, flops, arithmetic))

    def _sink(self, operands: Operands, group: Group, home: Home) -> Sink:
        return operands.sink(group, home, self._homes.watch(group.result, home.dtype))

    def _pack(self, layer: Layer, packing: Packing, condition: Int) -> Home:
        """Constant weights serve a layer both alone and in a pair."""
        if layer.anchor.inputs[1].value is None:
            return self._store(layer.pack(packing), condition)
        if (key := (layer.anchor, packing)) not in self._packed:
            self._packed[key] = self._store(layer.pack(packing))
        return self._packed[key]

    def _depthwise_weights(self, layer: Layer, operands: Operands) -> Source:
        """If the result's channels lie together, so do theirs."""
        weights = layer.anchor.inputs[1]
        if contiguous_axis(layer.problem.out) != CHANNELS:
            return operands.stored(weights, self._homes.find(weights) or self._store(weights))
        order = (*range(1, weights.rank), 0)
        return operands.stored(weights, replace(self._store(transpose(weights, order)), layout=Dense(order)))

    def _store(self, weights: Tensor, condition: Int = 1) -> Home:
        """Row-major. Constants are there already, and the others get a kernel."""
        home = self._homes.find(weights)
        if not home or home.layout != ROW_MAJOR:
            home = self._homes.allocate(weights, weights.dtype, ROW_MAJOR)
            self._add_map(Group((weights,)), home, condition, is_watched=weights.dtype is DType.F16)
        return home


def _ports(tensors: Mapping[str, Tensor], homes: Mapping[str, Home]) -> tuple[Port, ...]:
    return tuple(Port(name, x.shape, x.dtype, homes[name].layout, homes[name].buffer) for name, x in tensors.items())
