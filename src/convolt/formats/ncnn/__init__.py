"""ncnn models: a .param with the graph, as text or binary, and a .bin with the weights."""

from convolt.formats.ncnn.reader import read

__all__ = ["read"]
