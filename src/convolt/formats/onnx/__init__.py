"""ONNX models."""

from convolt.formats.onnx.reader import read

__all__ = ["read"]
