"""A program on a device: its weights, its memory, and a recording for each input shape that it has lately seen."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from convolt.backends.cpu.memory import HostMemory
from convolt.backends.device import Command, Copy, Device, Dispatch, Executable, Memory, Recording, Span
from convolt.compiler.memory import plan_memory
from convolt.compiler.program import Program
from convolt.runtime.copying import copy_array
from convolt.runtime.kernel_store import executables
from convolt.runtime.plan import Plan, SizedLaunch, make_plan
from convolt.scalar.dtypes import Array

_KEPT_PLANS = 16


@dataclass(frozen=True)
class _Recorded:
    """Its slots are the constants, the arena, the ports, and then the ports' staging memory if the device needs any."""

    plan: Plan
    recording: Recording


class Engine:
    """Calls from several threads take turns."""

    def __init__(self, program: Program, device: Device) -> None:
        self.program, self.device = program, device
        self._ports = [port.buffer for port in program.inputs + program.outputs]
        self._constants, self._constant_spans = _upload_constants(program, device)
        self._kernels: dict[tuple[int, int], Executable] = {}
        self._recorded: OrderedDict[tuple[tuple[int, ...], ...], _Recorded] = OrderedDict()
        self._blocks: dict[tuple[str, int], Memory] = {}
        self._lock = threading.Lock()

    def plan(self, shapes: Sequence[tuple[int, ...]]) -> Plan:
        named = {port.name: shape for port, shape in zip(self.program.inputs, shapes, strict=True)}
        return make_plan(self.program, named, self.device.limits)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """The outputs, as new arrays. The inputs have the ports' types."""
        with self._lock:
            recorded, memories, outputs = self._prepare(inputs)
            recorded.recording.launch(memories)
            self.device.wait()
            if not self.device.shares_host_memory:
                for output, staging in zip(outputs, memories[-len(outputs) :], strict=True):
                    copy_array(output, _view(staging, output))
            return outputs

    def profile(self, inputs: Sequence[Array]) -> list[tuple[SizedLaunch, float]]:
        """The seconds that each kernel takes on the device."""
        with self._lock:
            recorded, memories, _ = self._prepare(inputs)
            uploads = 0 if self.device.shares_host_memory else len(inputs)
            return list(zip(recorded.plan.launches, recorded.recording.profile(memories)[uploads:], strict=False))

    def _prepare(self, inputs: Sequence[Array]) -> tuple[_Recorded, list[Memory], list[Array]]:
        shapes = tuple(array.shape for array in inputs)
        if shapes not in self._recorded:
            self._recorded[shapes] = self._record(self.plan(shapes))
        self._recorded.move_to_end(shapes)
        recorded = self._recorded[shapes]
        if len(self._recorded) > _KEPT_PLANS:
            self._recorded.popitem(last=False)
        plan = recorded.plan
        outputs = [
            np.empty(shape, port.dtype.numpy)
            for shape, port in zip(plan.output_shapes, self.program.outputs, strict=True)
        ]
        memories = self._constants + self._reserve("arena", plan.arena.blocks)
        if self.device.shares_host_memory:
            return (
                recorded,
                memories + [HostMemory(np.ascontiguousarray(x)) for x in (*inputs, *outputs)],
                outputs,
            )
        port_bytes = [plan.nbytes[buffer] for buffer in self._ports]
        staging = self._reserve("staging", port_bytes)
        for array, memory in zip(inputs, staging, strict=False):
            copy_array(_view(memory, array), array)
        return recorded, memories + self._reserve("ports", port_bytes) + staging, outputs

    def _reserve(self, purpose: str, sizes: Sequence[int]) -> list[Memory]:
        """All plans share the same memory, which grows to suit the largest."""
        allocate = self.device.allocate_staging if purpose == "staging" else self.device.allocate
        for number, nbytes in enumerate(sizes):
            if (purpose, number) not in self._blocks or self._blocks[purpose, number].nbytes < nbytes:
                self._blocks.pop((purpose, number), None)  # freed first, so that both never need room at once
                self._blocks[purpose, number] = allocate(nbytes)
        return [self._blocks[purpose, number] for number in range(len(sizes))]

    def _record(self, plan: Plan) -> _Recorded:
        first_port = len(self._constants) + len(plan.arena.blocks)
        ports = [Span(first_port + number, 0, plan.nbytes[buffer]) for number, buffer in enumerate(self._ports)]
        spans = self._constant_spans | dict(zip(self._ports, ports, strict=True))
        spans |= {
            buffer: Span(len(self._constants) + s.slot, s.offset, s.nbytes) for buffer, s in plan.arena.spans.items()
        }
        commands: list[Command] = [
            Dispatch(
                executable, tuple(spans[buffer] for buffer in each.launch.buffers), each.parameters, each.workgroups
            )
            for each, executable in zip(plan.launches, self._executables(plan), strict=True)
        ]
        if not self.device.shares_host_memory:
            pairs = [(Span(port.slot + len(ports), 0, port.nbytes), port) for port in ports]
            count = len(self.program.inputs)
            commands = [*(Copy(a, b) for a, b in pairs[:count]), *commands, *(Copy(b, a) for a, b in pairs[count:])]
        return _Recorded(plan, self.device.record(commands))

    def _executables(self, plan: Plan) -> list[Executable]:
        keys = [(number, id(each.kernel)) for number, each in enumerate(plan.launches)]
        missing = {
            key: (each.kernel, len(each.parameters))
            for key, each in zip(keys, plan.launches, strict=True)
            if key not in self._kernels
        }
        self._kernels |= zip(missing, executables(self.device, list(missing.values())), strict=True)
        return [self._kernels[key] for key in keys]


def _upload_constants(program: Program, device: Device) -> tuple[list[Memory], dict[int, Span]]:
    values = {number: buffer.value for number, buffer in enumerate(program.buffers) if buffer.value is not None}
    plan = plan_memory(
        {number: value.nbytes for number, value in values.items()}, [list(values)], device.limits.allocation_bytes
    )
    blocks = [np.zeros(nbytes, np.uint8) for nbytes in plan.blocks]
    for number, span in plan.spans.items():
        blocks[span.slot][span.offset :][: span.nbytes] = values[number].reshape(-1).view(np.uint8)
    return [device.upload(block) for block in blocks], dict(plan.spans)


def _view(memory: Memory, like: Array) -> Array:
    assert memory.host is not None
    return memory.host[: like.nbytes].view(like.dtype).reshape(like.shape)
