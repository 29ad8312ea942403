"""oneDNN's depthwise shapes: a seeded sample, or with --all-shapes every one."""

import json
from functools import cache

import numpy as np
import pytest

from convolt import ops
from tests import reference

PARTS, SAMPLE = 16, 4  # shapes in each part of a sample


@cache
def shapes(corpus):
    """Those that share a kernel are neighbours, so that they fall into the same part."""
    cases = map(json.loads, (corpus / "depthwise-shapes.jsonl").read_text().splitlines())
    return sorted(cases, key=lambda case: (case["kernel"], case["stride"], case["padding"]))


@pytest.mark.parametrize("part", range(PARTS))
def test_each_shape_is_exact(device, corpus, part, request):
    random, cases = np.random.default_rng(part), np.array_split(shapes(corpus), PARTS)[part]
    for case in cases if request.config.getoption("--all-shapes") else random.choice(cases, SAMPLE, replace=False):
        x = reference.integers(random, "f4", case["batch"], case["in_channels"], *case["input"])
        w = reference.integers(random, "f4", case["out_channels"], 1, *case["kernel"])
        options = {name: case[name] for name in ("stride", "padding", "dilation")}
        result = ops.depthwise_conv(x, w, **options, device=device.info.id)
        assert list(result.shape[2:]) == case["output"], case
        assert np.array_equal(result, reference.conv(x, w, **options, groups=case["groups"])), case
