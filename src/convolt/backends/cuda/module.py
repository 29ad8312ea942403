"""Kernels from PTX to machine code, and into a context."""

import ctypes
from dataclasses import dataclass

import numpy as np

from convolt.backends.cuda.context import Context
from convolt.backends.cuda.driver import cu, made
from convolt.backends.cuda.hopper_emitter import HopperEmitter
from convolt.backends.device import Executable
from convolt.lang import hopper, ir
from convolt.scalar.dtypes import Array

_PTX_INPUT = 1  # CUjitInputType
_MAX_DYNAMIC_SHARED_BYTES = 8  # CUfunction_attribute


@dataclass(frozen=True)
class Binary:
    cubin: Array
    buffers: int
    threads: int
    shared_bytes: int
    maps: tuple[hopper.TensorMap, ...]


def compile_function(function: ir.Function, capability: tuple[int, int], context: Context) -> Binary:
    emitter = HopperEmitter(function, capability)
    text, link = emitter.to_ptx().encode(), ctypes.c_void_p()
    with context:
        cu.LinkCreate(0, None, None, ctypes.byref(link))
        try:
            cu.LinkAddData(link, _PTX_INPUT, text, len(text) + 1, function.name.encode(), 0, None, None)
            cu.LinkComplete(link, ctypes.byref(start := ctypes.c_void_p()), ctypes.byref(size := ctypes.c_size_t()))
            cubin = np.frombuffer(ctypes.string_at(start, size.value), np.uint8)
        finally:
            cu.LinkDestroy(link)
    return Binary(cubin, function.buffers, function.threads, emitter.shared_bytes, tuple(emitter.maps))


class Module(Executable):
    def __init__(self, binary: Binary, context: Context) -> None:
        self.binary = binary
        with context:
            module = context.destroy_with(self, cu.ModuleUnload, made(cu.ModuleLoadData, binary.cubin.tobytes()))
            self.function = made(cu.ModuleGetFunction, module, b"kernel")
            cu.FuncSetAttribute(self.function, _MAX_DYNAMIC_SHARED_BYTES, binary.shared_bytes)
