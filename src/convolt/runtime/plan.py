"""A program made concrete for one input shape: its tile classes, its launch sizes and the place of every buffer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from convolt.backends.device import Limits
from convolt.compiler.memory import MemoryPlan, plan_memory
from convolt.compiler.program import Launch, Program
from convolt.errors import DeviceError
from convolt.graph.core import bind_sizes
from convolt.kernels.spec import KernelSpec
from convolt.lang import parameter_values
from convolt.scalar.index import product, substitute


@dataclass(frozen=True)
class SizedLaunch:
    launch: Launch
    kernel: KernelSpec
    parameters: tuple[int, ...]
    workgroups: int
    flops: int
    nbytes: int  # of its buffers


@dataclass(frozen=True)
class Plan:
    launches: tuple[SizedLaunch, ...]
    output_shapes: tuple[tuple[int, ...], ...]
    nbytes: tuple[int, ...]  # of each of the program's buffers
    arena: MemoryPlan  # of those that are neither ports nor constants


def make_plan(program: Program, shapes: Mapping[str, tuple[int, ...]], limits: Limits) -> Plan:
    """Raises an `InputError` if the model cannot take `shapes`, and a `DeviceError` if the device cannot."""
    sizes = bind_sizes({port.name: port.shape for port in program.inputs}, shapes, program.requirements)
    elements = [substitute(buffer.elements, sizes) for buffer in program.buffers]
    nbytes = [count * buffer.dtype.size for count, buffer in zip(elements, program.buffers, strict=True)]
    if max(nbytes) > limits.span_bytes or max(elements) > limits.span_elements:
        needed, most = (f"{n / 2**20:,.0f} MiB" for n in (max(nbytes), min(limits.span_bytes, max(nbytes) - 1)))
        raise DeviceError(f"one tensor would take {needed}, and the device can address {most}; use a smaller input")
    ports = {port.buffer for port in program.inputs + program.outputs}
    temporaries = {i: nbytes[i] for i, buffer in enumerate(program.buffers) if buffer.value is None and i not in ports}
    return Plan(
        tuple(_size(launch, sizes, nbytes) for launch in program.launches),
        tuple(tuple(substitute(size, sizes) for size in port.shape) for port in program.outputs),
        tuple(nbytes),
        plan_memory(temporaries, [launch.buffers for launch in program.launches], limits.allocation_bytes),
    )


def _size(launch: Launch, sizes: Mapping[str, int], nbytes: Sequence[int]) -> SizedLaunch:
    parameters = tuple(substitute(size, sizes) for size in launch.parameters)
    values = parameter_values(parameters)
    kernel = next(choice.kernel for choice in launch.choices if substitute(choice.condition, values))
    workgroups = product(substitute(size, values) for size in kernel.grid)
    assert isinstance(workgroups, int)
    touched = sum(nbytes[buffer] for buffer in launch.buffers)
    return SizedLaunch(launch, kernel, parameters, workgroups, substitute(launch.flops, sizes), touched)
