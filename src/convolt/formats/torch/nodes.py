"""The calls in an ATen graph, as nodes to walk."""

import operator
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import fx

from convolt.errors import ModelError
from convolt.formats.torch.operators.table import OPERATORS, Operator
from convolt.formats.torch.tensors import declare, element_type, widen
from convolt.formats.walk import Node
from convolt.graph.build import cast
from convolt.graph.core import Tensor, describe


def find_operator(target: Any) -> Operator | None:
    """An operator that works in place is its plain form; `export` sees to it that nobody can tell."""
    if getattr(target, "namespace", None) != "aten":
        return None
    name = target.overloadpacket.__name__
    return OPERATORS.get(name) or OPERATORS.get(name.removesuffix("_"))


def is_understood(call: fx.Node) -> bool:
    return call.target is operator.getitem or find_operator(call.target) is not None


def modules_of(call: fx.Node) -> list[str]:
    """The names of the submodules that it was called in, from the outermost."""
    return [name for name, _ in (call.meta.get("nn_module_stack") or {}).values() if name]


def read_node(call: fx.Node) -> Node:
    """The results of a call that has several are called "name[0]" and so on."""
    if call.target is operator.getitem:
        return Node("getitem", call.name, ["{}[{}]".format(*call.args)], [call.name], lambda xs: list(filter(None, xs)))
    outputs = [call.name]
    if isinstance(results := call.meta.get("val"), list | tuple):
        used = {user.args[1] for user in call.users if user.target is operator.getitem and user.users}
        outputs = [f"{call.name}[{number}]" if number in used else "" for number in range(len(results))]
    found = find_operator(call.target)
    objections = found.objections(*_arguments(call)) if found else ["the operator is not supported"]
    kind = str(getattr(call.target, "overloadpacket", None) or call.target.__name__)
    name = "/".join([*modules_of(call)[-1:], call.name])
    return Node(kind, name, [each.name for each in call.all_input_nodes], outputs, partial(_run, call), objections)


def _arguments(call: fx.Node) -> tuple[dict[str, Any], dict[str, Any]]:
    """All of its arguments by name, in the schema's order; and their defaults."""
    schema = call.target._schema.arguments
    defaults = {each.name: each.default_value for each in schema if each.has_default_value()}
    given = defaults | dict(zip((each.name for each in schema), call.args, strict=False)) | dict(call.kwargs)
    return {each.name: given[each.name] for each in schema}, defaults


def _run(call: fx.Node, inputs: list[Tensor | None]) -> list[Tensor]:
    tensors = dict(zip(call.all_input_nodes, inputs, strict=True))
    arguments = {name: _convert(value, tensors) for name, value in _arguments(call)[0].items()}
    values, found = call.meta.get("val"), find_operator(call.target)
    declared = [widen(declare(value)) for value in (values if isinstance(values, list | tuple) else [values])]
    assert found
    return [_as_declared(*pair) for pair in zip(found(arguments, declared[0]), declared, strict=False)]


def _convert(value: Any, tensors: Mapping[fx.Node, Tensor | None]) -> Any:
    if isinstance(value, list | tuple):
        return [_convert(each, tensors) for each in value]
    if isinstance(value, torch.dtype):
        return element_type(value)
    return tensors[value] if isinstance(value, fx.Node) else value


def _as_declared(y: Tensor, declared: Tensor) -> Tensor:
    if y.shape != declared.shape:
        raise ModelError(f"it would have shape {describe(y.shape)}, where PyTorch gives {describe(declared.shape)}")
    return cast(y, declared.dtype)
