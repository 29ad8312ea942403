"""How many weights a model has."""

from collections.abc import Mapping, Sequence

from convolt.formats.network import Network, UndecidedError
from convolt.graph.build import constant, placeholder
from convolt.graph.core import in_order
from convolt.runtime.source import ModelSource
from convolt.scalar.dtypes import Array


def count_parameters(source: ModelSource, arrays: Mapping[str, Array], outputs: Sequence[str]) -> int:
    """The numbers in the constants that a call with `arrays` uses, after folding. Lone numbers are left out."""

    def count(network: Network) -> int:
        inputs = {name: placeholder(x.shape, network.inputs[name].dtype) for name, x in arrays.items()}
        while True:
            try:
                tensors = set(in_order(network.apply(inputs, outputs).values())) - set(inputs.values())
                return sum(x.value.size for x in tensors if x.value is not None and x.value.size > 1)
            except UndecidedError as undecided:
                if not (settings := [name for name, x in inputs.items() if x in undecided.inputs]):
                    raise
                inputs |= {name: constant(arrays[name], inputs[name].dtype) for name in settings}

    return source.derive(f"parameters {[(name, x.shape) for name, x in arrays.items()]} {outputs}", count)
