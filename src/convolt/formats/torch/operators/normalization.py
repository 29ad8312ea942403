"""Normalisations."""

from convolt.formats.torch.operators.table import Ints, affine, operator
from convolt.graph import reduction
from convolt.graph.build import power
from convolt.graph.core import Tensor
from convolt.graph.movement import along


@operator("batch_norm", "_native_batch_norm_legit_no_training", "_native_batch_norm_legit")
def batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    momentum: float,
    eps: float,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    training: bool = False,
) -> Tensor:
    if training or not running_mean or not running_var:
        return _by_channel(reduction.normalize(x, {*range(x.rank)} - {1}, eps), weight, bias)
    factor = affine(power(running_var + eps, -0.5), weight, None)
    return _by_channel(x, factor, (bias or 0) - running_mean * factor)


@operator("instance_norm")
def instance_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    if use_input_stats:
        return _by_channel(reduction.normalize(x, range(2, x.rank), eps), weight, bias)
    return batch_norm(x, weight, bias, momentum, eps, running_mean, running_var)


@operator("group_norm")
def group_norm(x: Tensor, num_groups: int, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    return _by_channel(reduction.normalize_groups(x, num_groups, eps), weight, bias)


@operator("layer_norm")
def layer_norm(x: Tensor, normalized_shape: Ints, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    return affine(reduction.normalize(x, range(x.rank - len(normalized_shape), x.rank), eps), weight, bias)


def _by_channel(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    return affine(x, weight and along(weight, 1, x.rank), bias and along(bias, 1, x.rank))
