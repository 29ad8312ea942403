"""Each ATen operator against PyTorch. Expressions are exported a group at a time, since an export is slow."""

import numpy as np
import pytest

from convolt.formats.torch.operators import OPERATORS
from convolt.graph.core import Graph

torch = pytest.importorskip("torch")

from convolt.formats.torch.reader import read  # noqa: E402

F, aten = torch.nn.functional, torch.ops.aten

#: `x` is (2, 4, 6, 7) floats, `i` integers and `b` booleans of that shape. `w(...)` is a weight.
GROUPS = {
    "convolution": """
        F.conv2d(x, w(6, 2, 3, 2), w(6), (2, 1), (1, 2), (1, 2), 2)
        F.conv2d(x, w(3, 4, 4, 3), padding="same", dilation=(1, 2))
        F.conv2d(x[0], w(4, 1, 3, 3), padding="valid", groups=4)
        F.conv1d(x[0], w(3, 6, 2), stride=2)
        F.conv3d(x[None], w(3, 2, 2, 3, 3), padding=1)
        F.conv_transpose2d(x, w(4, 3, 3, 4), w(6), (2, 3), (1, 2), (1, 0), 2, (2, 1))
        F.conv_transpose1d(x[0], w(6, 2, 3), stride=2)
        torch.convolution(x, w(4, 2, 2, 2), None, [2], [0], [1], True, [1], 1)
        F.linear(x, w(5, 7), w(5))
        F.linear(x[0, 0, 0], w(5, 7))
        x @ x[0].transpose(1, 2)
        torch.bmm(x[0], w(4, 7, 2))
        torch.addmm(w(3), x[0, 0], w(7, 3), beta=0.5, alpha=2)
        torch.einsum("bchw,bdhw->bcd", x, x)
    """,
    "attention": """
        F.scaled_dot_product_attention(x, w(2, 4, 5, 7), w(2, 4, 5, 3))
        F.scaled_dot_product_attention(x, x[:, :, :4], x[:, :, 2:], is_causal=True, scale=0.2)
        F.scaled_dot_product_attention(x, x, x, w(6, 6))
        F.scaled_dot_product_attention(x, x, x, b[..., :6] & b[..., :1])
        F.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], enable_gqa=True)
    """,
    "activations": """
        [f(x) for f in (F.relu, F.relu6, F.silu, F.mish, F.gelu, F.hardswish, F.hardsigmoid, F.elu, torch.sigmoid)]
        [getattr(torch, f)(x) for f in "exp expm1 erf sin cos atan sinh cosh tanh asinh abs neg sign square".split()]
        [getattr(torch, f)(x.abs() + 1) for f in "sqrt rsqrt log log1p acosh reciprocal".split()]
        [getattr(torch, f)(x / 9) for f in "asin acos atanh tan".split()]
        [getattr(torch, f)(y) for f in "floor ceil trunc round".split() for y in (x, i, i / 2)]
        F.gelu(x, approximate="tanh"), F.leaky_relu(x, 0.3), F.hardtanh(x, -0.5, 0.25), F.elu(x, 0.4), F.glu(x, 1)
        F.prelu(x, w(4)), F.prelu(x, w(1)), F.softplus(x, 2, 1), aten.elu(x, 0.5, 2, 3), F.dropout(x, 0.5, False)
    """,
    "arithmetic": """
        x + i, i + 0.5, torch.add(x, b, alpha=2), torch.sub(i, i[0], alpha=3), 1 - x, x * b, b + b[0], b * b[0], i.exp()
        i / 3, 2 / x, i // 3, i // -3, i % 3, i % -3, x // 0.5, x % 0.5, torch.div(i, 3, rounding_mode="trunc")
        torch.div(x, 0.25, rounding_mode="trunc"), x**2, x.abs() ** 1.3, 2**x, i**2, x.abs() ** x[0]
        torch.atan2(x, x[0]), torch.atan2(i, i[0]), torch.atan2(x, -x.relu())
        x.clamp(min=0), x.clamp(max=0), x.clip(-1, 1), i.clamp(-0.5, 2), x.clamp(x[0], x[1]), x.clamp_min(0.1)
        torch.max(x, i), torch.minimum(x, x[0]), torch.where(b, x, 2), torch.where(b, 1, i), x.masked_fill(b, -3)
        x > 0, i >= 0.5, i == 1, b == b[0], b != i, x <= i, i.byte() < i, x.isnan(), b.isnan()
        b & b[0], b | b[0], i ^ 5, ~b, ~i, torch.logical_and(x, i), torch.logical_not(i), torch.logical_xor(i, b)
        x.int(), i.bool(), x.bool(), x.half().float(), x.bfloat16().float(), i.type_as(x), x.to(i), x.double().float()
    """,
    "constants": """
        torch.zeros(2, 3), torch.ones_like(i), x.new_full((2,), 1.5), torch.full_like(i, 7), torch.tensor([1.0, 2])
        torch.arange(5), torch.arange(2, 7), torch.arange(1, 0, -0.3), torch.linspace(-1, 1, 5), torch.scalar_tensor(2)
        x.clone().fill_(2), x.clone().zero_(), x.clone().copy_(i[0]), x.detach()
    """,
    "movement": """
        x.view(8, -1), x.flatten(1), x.unflatten(1, (2, 2)), x[:1].squeeze(), x.unsqueeze(-2), x[0, 0].t()
        x.permute(3, -2, 0, 1), x.transpose(-1, 1), x[:, :1].expand(3, -1, 5, -1, -1), x.repeat(2, 1, 2, 1, 3)
        x[:, 1::2, -4:-1, :99], x[-1, :, 2], x.narrow(2, -3, 2), x.flip(1, -1), x.roll((1, -9), (2, -1)), x.roll(5)
        x.split(3, -1), x.split([1, 3], 1), x.chunk(4, 2), x.unbind(0), aten.split.sizes(x, [5, 1], 2)
        torch.cat([x, i, x[:, :0], torch.zeros(0)], 1), torch.stack([x, x * 2], -1)
        [F.pad(x, (2, 1, -1, 3), mode) for mode in ("constant", "reflect", "replicate", "circular")]
        F.pad(x, (0, 0, 1, 0, 0, 2), value=1.5), aten.reflection_pad2d(x, [1, 2, 3, 0])
        F.pixel_shuffle(x, 2), F.pixel_shuffle(x[0], 2), F.pixel_unshuffle(x[None, ..., :6], 3)
        x.slice_scatter(w(2, 4, 6, 3), -1, 1, 6, 2), x.select_scatter(w(2, 6, 7), 1, -1), x.select_scatter(i[0], 0, 0)
    """,
    "indexing": """
        x.index_select(2, i[0, 0, 0].abs()), F.embedding(i.abs(), w(9, 3)), x.gather(3, i[:1, :3].abs())
        x[:, [3, 0, 1]], x[:, i[0, 0] % 4, i[0, 1, 0]], x[i[0, 0, 0] % 2, :, i[0, 1]], x[:, i[0, 0, 0] % 4, :, i[0, 1]]
        x.topk(3), x.topk(2, 1, largest=False)
    """,
    "normalization": """
        F.batch_norm(x, w(4), w(4).abs(), w(4), w(4), eps=0.1), F.batch_norm(x[..., 0, 0], w(4), w(4).abs())
        F.batch_norm(x, None, None, w(4), w(4), training=True)
        F.instance_norm(x, weight=w(4), bias=w(4)), F.instance_norm(x, w(4), w(4).abs(), use_input_stats=False)
        F.group_norm(x, 2, w(4), w(4)), F.layer_norm(x, (6, 7), w(6, 7), w(6, 7), 0.1), F.layer_norm(x, (7,))
        F.normalize(x), F.local_response_norm(x, 3)
    """,
    "pooling": """
        F.max_pool2d(x, 2), F.max_pool2d(x, (3, 2), (2, 3), 1, (1, 2), True), F.max_pool1d(x[0], 3, 2, 1)
        [F.avg_pool2d(x, 3, 2, 1, ceil, counts) for ceil in (False, True) for counts in (False, True)]
        F.max_pool2d(x, 3, 2, 1, return_indices=True)
        F.max_unpool2d(*F.max_pool2d(x[..., 1:], 2, return_indices=True), 2)
        F.avg_pool2d(x, 2, divisor_override=3), F.avg_pool3d(x, 2), F.avg_pool1d(x[0], 2, ceil_mode=True)
        [F.adaptive_avg_pool2d(x, size) for size in (1, (4, None), (9, 3))], F.adaptive_max_pool2d(x, (4, 3))
    """,
    "reduction": """
        x.sum(), b.sum(1), x.mean((2, -1), True), x.prod(0), x.amax((0, 2)), x.amin(), b.any(1), i.all(-1), x.max()
        x.max(1), i.min(-1, True), x.argmax(), x.argmin(2, True), x.logsumexp(1), x.softmax(1), x.log_softmax(-1)
        x.cumsum(2), b.cumsum(-1), x.cumprod(0), x.var(), x.var(1, False), x.std((2, 3), correction=2, keepdim=True)
        [torch.linalg.vector_norm(x, p, 1) for p in (0, 1, 2, 3.5, torch.inf, -torch.inf)], x.sum().sum(0)
    """,
    **{
        mode: f"""
            [F.interpolate(x, size, mode="{mode}") for size in ((12, 21), (4, 10), (1, 7), (14, 3))]
            [F.interpolate(x, scale_factor=scale, mode="{mode}") for scale in (2, 0.6, 1.7, (1.1, 3))]
        """
        for mode in ("nearest", "nearest-exact", "bilinear", "bicubic", "area")
    },
    "resizing": """
        [F.interpolate(x, size, mode=mode, align_corners=True) for size in (9, (1, 4)) for mode in SMOOTH]
        [F.interpolate(x, size, mode=mode, antialias=True) for size in ((2, 3), (9, 5)) for mode in SMOOTH]
        [F.interpolate(x, (3, 9), mode=mode, antialias=True, align_corners=True) for mode in SMOOTH]
        [F.interpolate(x, scale_factor=(0.6, 1.1), mode=mode, antialias=True) for mode in SMOOTH]
        F.interpolate(x[0], 10, mode="linear"), F.interpolate(x[None], scale_factor=1.5, mode="trilinear")
    """,
    "sampling": """
        [F.grid_sample(x, w(2, 3, 5, 2), mode, "zeros", False) for mode in ("nearest", *SMOOTH)]
        [F.grid_sample(x, w(2, 3, 5, 2), "bilinear", border, True) for border in ("border", "reflection")]
    """,
    "decomposed": """
        F.selu(x), F.softsign(x), F.logsigmoid(x), F.hardshrink(x), torch.lerp(x, x[0], 0.3), x.log_softmax(1)
        F.unfold(x, 3, padding=1, stride=2), x.movedim(1, -1), x.repeat_interleave(2, 1), x.tril(), x.mT
        F.channel_shuffle(x, 2), F.rms_norm(x, (7,)), torch.meshgrid(x[0, 0, 0], x[1, 1, 1], indexing="ij")
        F.batch_norm(x, w(4), w(4).abs()), F.instance_norm(x), F.max_pool2d(x, 2), x.chunk(2), x.half().float()
        F.interpolate(x, scale_factor=1.7, mode="bilinear"), F.conv2d(x, w(3, 4, 2, 2), padding="same")
    """,
}


class Expressions(torch.nn.Module):
    def __init__(self, text):
        super().__init__()
        self.lines = [line.strip() for line in text.strip().splitlines()]

    def forward(self, x, i, b):
        random = np.random.default_rng(1)
        names = {"torch": torch, "F": F, "aten": aten, "x": x, "i": i, "b": b, "SMOOTH": ("bilinear", "bicubic")}
        names["w"] = lambda *shape: torch.tensor(random.standard_normal(shape, np.float32))
        return [eval(line, names) for line in self.lines]


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("group", GROUPS)
def test_operators_give_what_pytorch_does(group):
    random, shape, module = np.random.default_rng(0), (2, 4, 6, 7), Expressions(GROUPS[group])
    arrays = [random.standard_normal(shape, np.float32), random.integers(-5, 6, shape), random.random(shape) < 0.6]
    network = read(module, arrays)
    results = Graph(network.inputs, network.apply(network.inputs)).evaluate(dict(zip("xib", arrays, strict=True)))
    expected = torch.utils._pytree.tree_leaves(module(*map(torch.from_numpy, arrays)))
    for (name, result), wanted in zip(results.items(), expected, strict=True):
        line = module.lines[int(name.split(".")[1])]
        np.testing.assert_allclose(result, wanted.numpy(), 1e-5, 1e-5, err_msg=f"{name} in {line}", strict=True)


def test_the_table_names_only_what_aten_has():
    assert [name for name in OPERATORS if not hasattr(aten, name)] == []
