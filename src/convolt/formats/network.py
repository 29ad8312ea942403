"""What a reader gives."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from convolt.errors import ModelError
from convolt.graph.core import Tensor


class Network(ABC):
    """A model as a function on tensors, so that a caller can choose its input sizes or build around it."""

    #: Placeholders with the shapes and types that the file declares.
    inputs: Mapping[str, Tensor]
    #: The other files that it was read from.
    side_files: Sequence[Path] = ()
    #: How much a picture must be enlarged, by repeating its pixels, before the network sees it.
    enlargement = 1

    @abstractmethod
    def apply(self, inputs: Mapping[str, Tensor], outputs: Sequence[str] | None = None) -> dict[str, Tensor]:
        """The network's outputs, or else the tensors that are named in `outputs`."""


@contextmanager
def blaming(thing: str) -> Iterator[None]:
    """Put the name of `thing` in front of a `ModelError`."""
    try:
        yield
    except ModelError as error:
        raise ModelError(f"{thing}: {error}") from None
