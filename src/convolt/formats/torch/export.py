"""Gets a graph out of a module in which every call is a function of its arguments, and is in the table if it can be.

`torch.export` gives the operators as the module called them, and most graphs are read just so. PyTorch rewrites the
others, which takes several times as long.
"""

import copy
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.multiprocessing.reductions import StorageWeakRef

from convolt.errors import ModelError
from convolt.formats.torch.nodes import find_operator, is_understood
from convolt.formats.torch.operators import OPERATORS

#: An export changes PyTorch's global state while it lasts.
_lock = threading.RLock()


def snapshot(module: torch.nn.Module) -> torch.nn.Module:
    """A copy in evaluation mode. Neither it nor `module` sees what is done to the other."""
    with _reporting("it cannot be copied"):
        copied = _copy(module, lambda x: copy.deepcopy(x) if x.is_leaf else x.detach().clone())
        copied.eval()
    return copied


def export(module: torch.nn.Module, inputs: Sequence[Any]) -> ExportedProgram:
    with _lock, _reporting("torch.export cannot trace it"), _plain_inference():
        fresh = _copy(module, lambda x: x)  # what a `forward` keeps for its next call must not reach another export
        program = torch.export.export(fresh, tuple(inputs), strict=False)
        _expose_idle_dropouts(program)
        calls = [node for node in program.graph.nodes if node.op == "call_function" and not _is_assertion(node)]
        if not all(map(is_understood, calls)) or _has_visible_writes(program):
            program = _rewrite(program)
    harmless = (OutputKind.USER_OUTPUT, OutputKind.USER_INPUT_MUTATION)
    if changed := [spec.target for spec in program.graph_signature.output_specs if spec.kind not in harmless]:
        raise ModelError(f"each call changes its state ({', '.join(map(str, changed))}), which is not supported")
    return program


def _rewrite(program: ExportedProgram) -> ExportedProgram:
    """Without writes in place. An operator stays whole if the table has it, unless that would hide a view."""
    views = {node.target for node in program.graph.nodes if any(_may_share(node, x) for x in node.all_input_nodes)}
    rules = torch.export.default_decompositions()
    return program.run_decompositions({op: rule for op, rule in rules.items() if op in views or not find_operator(op)})


def _copy(module: torch.nn.Module, treat: Callable[[torch.Tensor], torch.Tensor]) -> torch.nn.Module:
    """A deep copy, in which its tensors are what `treat` makes of them."""
    attributes = (x for each in module.modules() for x in vars(each).values() if isinstance(x, torch.Tensor))
    return copy.deepcopy(module, {id(x): treat(x) for x in (*module.parameters(), *module.buffers(), *attributes)})


@contextmanager
def _plain_inference() -> Iterator[None]:
    """Whatever modes the caller is in, which may differ from one export to the next."""
    with (
        torch.no_grad(),
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda", enabled=False),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore", FutureWarning)  # PyTorch's, about its own code
        warnings.filterwarnings("ignore", "The tensor attributes? .* assigned during export")
        yield


def _expose_idle_dropouts(program: ExportedProgram) -> None:
    """Such a dropout gives back its very input, but is traced as if it gave a copy."""
    for part in (each for each in program.graph_module.modules() if isinstance(each, fx.GraphModule)):
        calls = (node for node in part.graph.nodes if find_operator(node.target) is OPERATORS["dropout"])
        if idle := [call for call in calls if not all(call.args[1:])]:  # the rate, and whether it trains
            for call in idle:
                call.target, call.args = torch.ops.aten.alias.default, call.args[:1]
            part.recompile()


def _is_assertion(call: fx.Node) -> bool:
    return "_assert_tensor_metadata" in str(call.target)


def _has_visible_writes(program: ExportedProgram) -> bool:
    """Whether a write in place reaches the module's state, or is read through any node but the writer's own."""
    order = {node: number for number, node in enumerate(program.graph.nodes)}
    owners: dict[fx.Node, fx.Node] = {}  # the first node with the same memory
    last_reads: dict[fx.Node, float] = {}  # by owner, through the nodes so far
    for node in order:
        source = next(iter(node.all_input_nodes), None)
        owner = owners[node] = owners[source] if source and _may_share(node, source) else node
        if (schema := getattr(node.target, "_schema", None)) and schema.is_mutable:
            is_state = owner.op == "placeholder" and owner.name not in program.graph_signature.user_inputs
            if is_state or owner is node or last_reads[owner] > order[node]:
                return True
        last_reads[owner] = max([last_reads.get(owner, 0), *(order[user] for user in node.users)])
    return False


def _may_share(node: fx.Node, source: fx.Node) -> bool:
    """Schemas declare views, but some operators, such as `type_as`, hand back their input without saying so."""
    schema = getattr(node.target, "_schema", None)
    if schema and any(each.alias_info for each in schema.returns):
        return True
    return not _storages(node).isdisjoint(_storages(source))


def _storages(node: fx.Node) -> set[StorageWeakRef]:
    values = node.meta.get("val")
    tensors = (x for x in (values if isinstance(values, list | tuple) else [values]) if isinstance(x, torch.Tensor))
    return {StorageWeakRef(x.untyped_storage()) for x in tensors if x.layout is torch.strided}


@contextmanager
def _reporting(failure: str) -> Iterator[None]:
    """The module's own code runs inside this, and may raise anything."""
    try:
        yield
    except Exception as error:
        cause = next(iter(str(error).strip().splitlines()), "no reason given")
        raise ModelError(f"{failure} ({type(error).__name__}: {cause})") from error
