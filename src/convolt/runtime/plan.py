"""A program made concrete for one input shape: its tile classes, its launch sizes and the place of every buffer."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from convolt.backends.device import Limits
from convolt.compiler.memory import MemoryPlan, plan_memory
from convolt.compiler.program import Launch, Program
from convolt.compiler.waves import waves_of
from convolt.errors import DeviceError
from convolt.graph.core import bind_sizes
from convolt.lang import parameter_values
from convolt.scalar.index import product, substitute


@dataclass(frozen=True)
class SizedLaunch:
    launch: Launch
    parameters: tuple[int, ...]
    workgroups: int
    flops: int
    nbytes: int  # of its buffers
    waits: bool = True  # for the launches before it


@dataclass(frozen=True)
class Plan:
    launches: tuple[SizedLaunch, ...]
    output_shapes: tuple[tuple[int, ...], ...]
    nbytes: Mapping[int, int]  # of each buffer that it uses
    arena: MemoryPlan  # of those that are neither ports nor constants


def make_plan(program: Program, shapes: Mapping[str, tuple[int, ...]], limits: Limits) -> Plan:
    """Raises an `InputError` if the model cannot take `shapes`, and a `DeviceError` if the device cannot."""
    sizes = bind_sizes({port.name: port.shape for port in program.inputs}, shapes, program.requirements)
    launches = [launch for launch in program.launches if substitute(launch.condition, sizes)]
    ports = {port.buffer for port in program.inputs + program.outputs}
    used = {number: program.buffers[number] for number in sorted(ports.union(*(each.buffers for each in launches)))}
    elements = {number: substitute(buffer.elements, sizes) for number, buffer in used.items()}
    nbytes = {number: elements[number] * buffer.dtype.size for number, buffer in used.items()}
    if (largest := max(nbytes.values())) > limits.span_bytes or max(elements.values()) > limits.span_elements:
        raise DeviceError(f"a tensor of {largest / 2**20:,.0f} MiB is too large for the device; use a smaller input")
    for count, most in program.reaches:
        if (count := substitute(count, sizes)) > most:
            raise DeviceError(f"a tensor of {count:,} elements is too large for the device; use a smaller input")
    outside = {*ports, program.overflow}
    temporaries = {i: nbytes[i] for i, buffer in used.items() if buffer.value is None and i not in outside}
    sized = [_size(launch, sizes, nbytes) for launch in launches]
    waves = waves_of(launches, [each.nbytes for each in sized]) if limits.overlaps else [[i] for i in range(len(sized))]
    uses = [[buffer for i in wave for buffer in launches[i].buffers] for wave in waves]
    return Plan(
        tuple(replace(sized[i], waits=i == wave[0]) for wave in waves for i in wave),
        tuple(tuple(substitute(size, sizes) for size in port.shape) for port in program.outputs),
        nbytes,
        plan_memory(temporaries, uses, limits.allocation_bytes),
    )


def _size(launch: Launch, sizes: Mapping[str, int], nbytes: Mapping[int, int]) -> SizedLaunch:
    parameters = tuple(substitute(size, sizes) for size in launch.parameters)
    values = parameter_values(parameters)
    workgroups = product(substitute(size, values) for size in launch.kernel.grid)
    assert isinstance(workgroups, int)
    touched = sum(nbytes[buffer] for buffer in launch.buffers)
    return SizedLaunch(launch, parameters, workgroups, substitute(launch.flops, sizes), touched)
