import copy
import threading
from typing import NamedTuple

import numpy as np
import pytest

import convolt
from convolt import InputError, ModelError

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def classifier():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, 2, 1),
        nn.BatchNorm2d(8),
        nn.ReLU6(inplace=True),
        nn.Conv2d(8, 8, 3, groups=8),
        nn.Dropout(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(8, 5),
    )


def picture(*shape):
    return torch.randn(shape or (1, 3, 12, 12), generator=torch.Generator().manual_seed(1))


def check(model, module, *inputs, tolerance=1e-5):
    results = model(*inputs)
    expected = torch.utils._pytree.tree_leaves(module(*(x.clone() for x in inputs)))
    for result, wanted in zip(results if isinstance(results, tuple) else [results], expected, strict=True):
        assert str(wanted.dtype) == f"torch.{result.dtype}"
        wanted = wanted.detach().float().numpy()
        np.testing.assert_allclose(result.astype("f4"), wanted, 0, tolerance * np.abs(wanted).max(), strict=True)


def test_a_module_runs_on_every_device(device):
    module = classifier().eval()
    model = convolt.from_torch(module, picture(), device=device.info.id)
    assert (model.device, model.precision) == (device.info.id, "fp32")
    check(model, module, picture())


def test_a_copy_is_compiled_in_evaluation_mode_and_the_module_is_left_alone():
    module = classifier()
    module(picture(4, 3, 12, 12))
    before, frozen = copy.deepcopy(module.state_dict()), copy.deepcopy(module).eval()
    model = convolt.from_torch(module, picture(), device="cpu")
    assert all(each.training for each in module.modules())
    assert all(torch.equal(x, before[name]) for name, x in module.state_dict().items())
    with torch.no_grad():
        module[0].weight.zero_()
    check(model, frozen, picture())
    check(model, frozen, picture(2, 3, 9, 14))


def test_other_sizes_take_the_branches_that_python_would():
    module = Function(lambda x: x.flatten(1) / x.shape[-1] if x.shape[0] == 1 else -x[..., : x.shape[-1] // 2])
    model = convolt.from_torch(module, picture(), device="cpu")
    for shape in [(1, 3, 12, 12), (1, 3, 5, 7), (2, 3, 12, 12), (3, 2, 4, 9)]:
        check(model, module, picture(*shape))


def test_what_a_module_remembers_of_one_size_does_not_reach_another():
    class Anchors(nn.Module):
        first = None

        def forward(self, x):
            if self.first is None:
                self.first, self.step = x.shape, torch.ones(1) / x.shape[-1]
            return x * self.step

    model = convolt.from_torch(Anchors(), picture(4), device="cpu")
    check(model, Anchors(), picture(8))


def test_the_callers_modes_change_nothing():
    module, x = classifier().eval(), picture(2, 3, 9, 9)
    with torch.inference_mode(), torch.autocast("cpu"):
        y = convolt.from_torch(module, picture(), device="cpu")(x)
    np.testing.assert_allclose(y, module(x).detach().numpy(), 0, 1e-6, strict=True)


def test_a_size_that_the_module_cannot_take_is_refused():
    model = convolt.from_torch(nn.Sequential(nn.Flatten(), nn.Linear(432, 2)), picture(), device="cpu")
    with pytest.raises(InputError, match=r"cannot take input .* \(1, 3, 8, 8\): .* cannot trace it"):
        model(picture(1, 3, 8, 8))
    pieces = convolt.from_torch(Function(lambda x: x.unbind()), picture(2, 3), device="cpu")
    with pytest.raises(InputError, match="it would give the outputs"):
        pieces(picture(3, 3))


@pytest.mark.parametrize(
    ("dtype", "precision", "tolerance"), [(torch.half, "fp16", 3e-3), (torch.bfloat16, "fp32", 2e-2)]
)
def test_a_narrow_module_keeps_its_types(dtype, precision, tolerance):
    module, x = classifier().eval().to(dtype), picture().to(dtype)
    model = convolt.from_torch(module, x, device="cpu")
    assert model.precision == precision
    check(model, module, x, tolerance=tolerance)


def test_a_double_module_runs_in_fp32():
    module, x = classifier().eval().double(), picture().double()
    y = convolt.from_torch(module, x, device="cpu")(x.float())
    np.testing.assert_allclose(y, module(x).detach().float().numpy(), 0, 1e-6, strict=True)


def test_a_cuda_module_takes_cuda_tensors(cuda):
    if not torch.cuda.is_available():
        pytest.skip("this build of PyTorch has no CUDA")
    module, x = classifier().eval(), picture()
    model = convolt.from_torch(copy.deepcopy(module).cuda(), x.cuda(), device=cuda.info.id)
    np.testing.assert_allclose(model(x.cuda()).numpy(), module(x).detach().numpy(), 0, 1e-5)


def test_inputs_may_be_arrays_or_tensors_of_any_layout_and_with_gradients():
    module, x = classifier().eval(), picture()
    model = convolt.from_torch(module, x.numpy(), device="cpu")
    check(model, module, x.contiguous(memory_format=torch.channels_last))
    check(model, module, x.double().float().requires_grad_() * 1)


def write_to_the_input(x):
    return x.div_(2) + 1


def write_through_a_view(x):
    y = x * 2
    y[:, 1].relu_()
    y[..., ::2] += 1
    y[0, 0, 0] = 3
    return y


def write_under_a_view(x):
    y = x * 2
    view = y.flatten(1)
    y.relu_()
    return view


def write_under_dropout(x):
    y = x * 2
    view = y.flatten(1)
    F.dropout2d(F.dropout(y, training=False), training=False).type_as(x).float().contiguous().relu_()
    return view


def write_to_a_chunk(x):
    y = x * 2
    y.chunk(3, 1)[1].neg_()
    return y


def write_to_a_copy(x):
    y = x.transpose(2, 3) * 2
    return y.reshape(-1).relu_(), y


def write_by_mask(x):
    y = x * 2
    y[y < 0] = 0.5
    y[:, x[0, :, :, 0] > 1] = -1
    return y


def switch_modes(x):
    with torch.enable_grad(), torch.autocast("cpu", enabled=False):
        return x * 2


@pytest.mark.parametrize(
    "function",
    [
        write_to_the_input,
        write_through_a_view,
        write_under_a_view,
        write_under_dropout,
        write_to_a_chunk,
        write_to_a_copy,
        write_by_mask,
        switch_modes,
    ],
)
def test_effects_are_seen_where_pytorch_sees_them(function):
    x = picture()
    check(convolt.from_torch(Function(function), x, device="cpu"), Function(function), x)
    assert torch.equal(x, picture())


def test_a_module_that_changes_its_state_is_refused():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(1))

        def forward(self, x):
            self.calls += 1
            return x * self.calls

    with pytest.raises(ModelError, match=r"Counter: each call changes its state \(calls\)"):
        convolt.from_torch(Counter(), picture(), device="cpu")


def test_nested_inputs_and_outputs_are_named():
    class Pair(NamedTuple):
        low: torch.Tensor
        high: torch.Tensor

    class Nested(nn.Module):
        def forward(self, x, factor, more):
            return {"sum": x + more["y"] * factor, "none": None, "maps": [x, Pair(-x, more["y"])], "rows": len(x)}

    x, y = np.float32([1, 2]), np.float32([3, 5])
    example = torch.zeros(2)
    model = convolt.from_torch(Nested(), example, 10, {"y": example}, device="cpu")
    results = {name: each.tolist() for name, each in model.run({"x": x, "more_y": y}).items()}
    assert results == {"sum": [31, 52], "maps.0": [1, 2], "maps.1.low": [-1, -2], "maps.1.high": [3, 5], "rows": 2}


def test_submodules_name_tensors_to_cut_at():
    module = classifier().eval()
    model = convolt.from_torch(module, picture(), device="cpu", outputs=["3", "0"])
    check(model, lambda x: (module[:4](x), module[0](x)), picture())
    with pytest.raises(ModelError, match='"stem" is not an output, a node, or a submodule'):
        convolt.from_torch(module, picture(), device="cpu", outputs=["stem"])


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_transformer_layers_and_weight_norm_are_read():
    torch.manual_seed(0)
    layers = nn.utils.weight_norm(nn.Linear(4, 8)), nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    module = nn.Sequential(*layers).eval()
    check(convolt.from_torch(module, picture(2, 5, 4), device="cpu"), module, picture(2, 5, 4))


def test_all_that_is_unsupported_is_listed_at_once():
    def faults(x):
        return torch.lgamma(x + 1), x.view(torch.int32), F.dropout(x, training=True), x[x > 0], x.round(decimals=1)

    with pytest.raises(ModelError) as caught:
        convolt.from_torch(nn.Sequential(nn.Identity(), Function(faults)), picture(), device="cpu")
    message = str(caught.value)
    assert 'aten.lgamma "1/lgamma": the operator is not supported' in message
    assert all(
        part in message for part in ['"dtype" is not', '"decimals" is not', "training is not", "depends on the data"]
    )
    assert "outputs=['add'" in message and "\n" not in message


def locked():
    module = nn.Identity()
    module.lock = threading.Lock()
    return module


@pytest.mark.parametrize(
    ("make", "examples", "error", "message"),
    [
        (lambda: "model.pt", [picture()], InputError, "takes a torch.nn.Module, not str"),
        (nn.Identity, [], InputError, "needs example inputs"),
        (nn.Identity, [picture().cfloat()], ModelError, "complex64 are not supported"),
        (lambda: Function(lambda x: x if x.sum() > 0 else -x), [picture()], ModelError, "cannot trace it"),
        (lambda: Function(lambda x: None), [picture()], ModelError, "returns no tensor"),
        (lambda: nn.Linear(12, 2, device="meta"), [picture().to("meta")], ModelError, "on the meta device"),
        (locked, [picture()], ModelError, "it cannot be copied"),
    ],
)
def test_a_fault_is_named(make, examples, error, message):
    with pytest.raises(error, match=message):
        convolt.from_torch(make(), *examples, device="cpu")
