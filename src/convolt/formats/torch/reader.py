"""A module as a network. It is exported anew for each set of input shapes, so its Python may branch on them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind, TensorArgument
from torch.utils import _pytree as pytree

from convolt.errors import InputError, ModelError
from convolt.formats.network import Network, UndecidedError
from convolt.formats.torch.export import export, snapshot
from convolt.formats.torch.nodes import modules_of, read_node
from convolt.formats.torch.tensors import declare, read_weight, widen
from convolt.formats.walk import walk
from convolt.graph.build import cast, constant
from convolt.graph.core import Tensor
from convolt.scalar.index import known, symbols


class _Module(Network):
    """Its inputs are the tensors among the examples, at any depth. All else in them is fixed."""

    takes_other_shapes = True

    def __init__(self, module: torch.nn.Module, examples: Sequence[Any]) -> None:
        self.module = snapshot(module)
        self.examples = pytree.tree_map_only((torch.Tensor, np.ndarray), _stand_in, tuple(examples))
        self._program = export(self.module, self.examples)
        specs = self._program.graph_signature.input_specs
        names = [x.arg.name for x in specs if x.kind is InputKind.USER_INPUT and isinstance(x.arg, TensorArgument)]
        tensors = [x for x in pytree.tree_leaves(self.examples) if isinstance(x, torch.Tensor)]
        self.inputs = dict(zip(names, map(declare, tensors), strict=True))
        self.has_half_weights = sum(x.numel() * (1 if x.dtype is torch.half else -1) for x in module.parameters()) > 0

    def apply(self, inputs: Mapping[str, Tensor], outputs: Sequence[str] | None = None) -> dict[str, Tensor]:
        shapes, usual = [inputs[name].shape for name in self.inputs], _results(self._program)
        if any(symbols(*shape) for shape in shapes):
            raise UndecidedError("a module is traced for known sizes", (), outputs or list(usual))
        program = self._program
        if shapes != [x.shape for x in self.inputs.values()]:
            sizes = map(known, shapes)
            resized = pytree.tree_map_only(torch.Tensor, lambda x: x.new_empty(next(sizes)), self.examples)
            program = export(self.module, resized)
        if not outputs and list(_results(program)) != list(usual):
            raise ModelError(f"it would give the outputs {list(_results(program))}, and not {list(usual)}")
        return _run(program, inputs, outputs or list(usual))


def read(module: object, examples: Sequence[Any]) -> _Module:
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"from_torch takes a torch.nn.Module, not {type(module).__name__}")
    if isinstance(module, torch.jit.ScriptModule):
        raise ModelError("TorchScript is not supported; pass the module that it was made from")
    if not any(isinstance(x, torch.Tensor | np.ndarray) for x in pytree.tree_leaves(examples)):
        raise InputError("from_torch needs example inputs, as in from_torch(module, torch.zeros(1, 3, 224, 224))")
    return _Module(getattr(module, "_orig_mod", module), examples)  # `torch.compile` wraps a module so


def _stand_in(x: Any) -> torch.Tensor:
    """Only an example's shape, type and device count. One that is passed twice must still be two inputs."""
    return torch.zeros_like(x if isinstance(x, torch.Tensor) else torch.from_numpy(np.array(x)))


def _run(program: ExportedProgram, inputs: Mapping[str, Tensor], outputs: Sequence[str]) -> dict[str, Tensor]:
    stored, nodes = program.state_dict | program.constants, {node.name: node for node in program.graph.nodes}
    weights = {spec.arg.name: stored[spec.target] for spec in program.graph_signature.input_specs if spec.target}

    def given(name: str) -> Tensor | None:
        return read_weight(weights[name]) if name in weights else (x := inputs.get(name)) and widen(x)

    named = nodes | _submodule_results(program.graph) | _results(program)
    if unknown := [name for name in outputs if name not in named]:
        raise ModelError(f'"{unknown[0]}" is not an output, a node, or a submodule that gives one tensor')
    wanted = {name: named[name] for name in outputs}
    calls = [read_node(node) for node in nodes.values() if node.op == "call_function"]
    found = walk(calls, given, [x.name for x in wanted.values() if isinstance(x, fx.Node)])
    return {
        name: cast(found[x.name], declare(x.meta["val"]).dtype) if isinstance(x, fx.Node) else _number(name, x)
        for name, x in wanted.items()
    }


def _number(name: str, value: object) -> Tensor:
    if not isinstance(value, int | float):
        raise ModelError(f'its output "{name}" is neither a tensor nor a number')
    return constant(np.float32(value) if isinstance(value, float) else value)


def _results(program: ExportedProgram) -> dict[str, Any]:
    """What the module returns, but for None, named by the way to it: "output", "output.1", "logits", "maps.0"."""
    (values,) = program.graph.output_node().args
    specs = zip(program.graph_signature.output_specs, values, strict=True)
    returned = [value for spec, value in specs if spec.kind is OutputKind.USER_OUTPUT]
    paths, _ = pytree.tree_flatten_with_path(pytree.tree_unflatten(range(len(returned)), program.call_spec.out_spec))
    results = {}
    for path, number in paths:
        if number is not None and returned[number] is not None:
            stem = ["output"] if not path or isinstance(path[0], pytree.SequenceKey) else []
            results[".".join([*stem, *(str(key).strip("[]'.") for key in path)])] = returned[number]
    if not results:
        raise ModelError("it returns no tensor")
    return results


def _submodule_results(graph: fx.Graph) -> dict[str, fx.Node]:
    """For each submodule from which exactly one tensor leaves, its node."""
    leaving = defaultdict[str, list[fx.Node]](list)
    for node in (node for node in graph.nodes if node.op == "call_function"):
        for name in modules_of(node):
            if any(user.op == "output" or name not in modules_of(user) for user in node.users):
                leaving[name].append(node)
    return {name: nodes[0] for name, nodes in leaving.items() if len(nodes) == 1}
