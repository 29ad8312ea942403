"""What a reader gives."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from convolt.errors import ModelError
from convolt.graph.core import Tensor


class Network(ABC):
    """A model as a function on tensors, so that a caller can choose its input sizes or build around it."""

    #: Placeholders with the shapes and types that the file declares.
    inputs: Mapping[str, Tensor]
    #: Whether those shapes are only the usual ones, so that inputs of any other are tried too.
    takes_other_shapes = False
    #: Whether most of the file's weights are stored in fp16. In the graph, all arithmetic on floats is fp32.
    has_half_weights = False
    #: The other files that it was read from.
    side_files: Sequence[Path] = ()
    #: How much a picture must be enlarged, by repeating its pixels, before the network sees it.
    enlargement = 1

    @abstractmethod
    def apply(self, inputs: Mapping[str, Tensor], outputs: Sequence[str] | None = None) -> dict[str, Tensor]:
        """The network's outputs, or else the tensors that are named in `outputs`. It may raise `UndecidedError`."""

    def declared(self, output: str) -> Tensor | None:
        """A placeholder with the shape and the type that the file declares for a tensor, if it does."""
        return None


class UndecidedError(ModelError):
    """The graph cannot be built until all sizes are known, and what the `inputs` hold. The rest of it is sound."""

    def __init__(self, message: str, inputs: Collection[Tensor], outputs: Sequence[str]) -> None:
        super().__init__(message)
        self.inputs, self.outputs = inputs, outputs


@contextmanager
def blaming(thing: str) -> Iterator[None]:
    """Put the name of `thing` in front of a `ModelError`."""
    try:
        yield
    except ModelError as error:
        error.args = (f"{thing}: {error}",)
        raise


@contextmanager
def reading(model: str) -> Iterator[None]:
    """As `blaming`, around all the work on a model. What it exhausts is its fault too."""
    with blaming(model):
        try:
            yield
        except RecursionError:
            raise ModelError("something in it is nested too deeply") from None
        except OverflowError as error:
            raise ModelError(str(error)) from None
        except MemoryError:
            raise ModelError("there is not enough memory to load it") from None
