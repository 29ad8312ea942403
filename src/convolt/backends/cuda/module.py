"""Kernels from PTX into a context.

A binary holds PTX, and the driver keeps the machine code in a cache of its own. Its linker would hand that code over,
but compiles it as relocatable, which ignores `setmaxnreg` and halves the speed of the Hopper schedules.
"""

from dataclasses import dataclass

from convolt.backends.cuda.context import Context
from convolt.backends.cuda.driver import cu, made
from convolt.backends.cuda.hopper_emitter import HopperEmitter
from convolt.backends.device import Executable
from convolt.lang import hopper, ir

_MAX_DYNAMIC_SHARED_BYTES = 8  # CUfunction_attribute


@dataclass(frozen=True)
class Binary:
    ptx: str
    buffers: int
    threads: int
    shared_bytes: int
    maps: tuple[hopper.TensorMap, ...]
    may_start_early: bool  # whether it waits by itself for the kernel before it


def compile_function(function: ir.Function, capability: tuple[int, int]) -> Binary:
    emitter = HopperEmitter(function, capability)
    shape = function.buffers, function.threads, emitter.shared_bytes
    return Binary(emitter.to_ptx(), *shape, tuple(emitter.maps), emitter.may_start_early)


class Module(Executable):
    def __init__(self, binary: Binary, context: Context) -> None:
        self.binary = binary
        with context:
            module = context.destroy_with(self, cu.ModuleUnload, made(cu.ModuleLoadData, binary.ptx.encode()))
            self.function = made(cu.ModuleGetFunction, module, b"kernel")
            cu.FuncSetAttribute(self.function, _MAX_DYNAMIC_SHARED_BYTES, binary.shared_bytes)
