"""LLVM IR to machine code for this processor, and machine code into this process."""

import ctypes
from collections.abc import Mapping
from typing import Any

import llvmlite.binding as binding

from convolt import forks
from convolt.backends import llvm
from convolt.backends.cpu import host

binding.initialize_native_target()
binding.initialize_native_asmprinter()


def target_features() -> str:
    return ",".join(("+" if is_present else "-") + name for name, is_present in sorted(host.features().items()))


@forks.postponed()
def compile_object(text: str) -> bytes:
    machine = _target_machine()
    return bytes(machine.emit_object(llvm.parse(text, machine)))


class Library:
    """An object file that is mapped for as long as this lives."""

    @forks.postponed()
    def __init__(self, code: bytes, imports: Mapping[str, Any] = {}) -> None:
        """`imports` are the functions of ctypes that it calls, by name."""
        for name, function in imports.items():
            binding.add_symbol(name, ctypes.cast(function, ctypes.c_void_p).value)
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _target_machine())
        self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address(self, function: str) -> int:
        return int(self._engine.get_function_address(function))


def _target_machine() -> Any:
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(binding.get_host_cpu_name(), target_features(), opt=2, jit=True)
