"""The model that comes with Convolt: one ONNX file, with a set of weights for each noise level. training/ makes it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from convolt.formats.network import Network
from convolt.graph.build import constant
from convolt.graph.core import Tensor
from convolt.runtime.model_file import ModelFile
from convolt.runtime.source import Derived, ModelSource

PATH = Path(__file__).with_suffix(".onnx")
#: The JPEG qualities that each noise level is trained on, and chosen for.
QUALITIES = {0: range(86, 101), 1: range(68, 86), 2: range(45, 68), 3: range(15, 45)}
#: From this quality on, denoising takes away more detail than artefacts.
_CLEAN_QUALITY = 98


def noise_level(jpeg_quality: int) -> int | None:
    if jpeg_quality >= _CLEAN_QUALITY:
        return None
    return next((level for level, qualities in QUALITIES.items() if jpeg_quality >= qualities.start), max(QUALITIES))


class BuiltinModel(ModelFile):
    def __init__(self, noise: int | None) -> None:
        super().__init__(PATH)
        self._noise = noise

    @property
    def origin(self) -> Callable[[], ModelSource]:
        return partial(BuiltinModel, self._noise)

    def derive(self, key: str, compute: Callable[[Network], Derived]) -> Derived:
        return super().derive(f"noise {self._noise} {key}", lambda network: compute(_AtLevel(network, self._noise)))


class _AtLevel(Network):
    """With a constant for the input `noise`, so that the choice of weights folds away."""

    def __init__(self, network: Network, noise: int | None) -> None:
        self._network, self.inputs = network, {"picture": network.inputs["picture"]}
        self._noise = constant(-1 if noise is None else noise, network.inputs["noise"].dtype)

    def apply(self, inputs: Mapping[str, Tensor], outputs: Sequence[str] | None = None) -> dict[str, Tensor]:
        return self._network.apply({**inputs, "noise": self._noise}, outputs)
