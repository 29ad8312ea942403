"""A program on a device: its weights, its arena, and a recording for each input shape that it has lately seen."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from convolt import forks
from convolt.backends.device import Device, Dispatch, Executable, Memory, Recording, Span
from convolt.compiler.memory import pack_memory
from convolt.compiler.program import Program
from convolt.errors import DeviceError
from convolt.recent import Recent
from convolt.runtime.array import DeviceArray, Form, form_of
from convolt.runtime.kernel_store import executables
from convolt.runtime.plan import Plan, SizedLaunch, make_plan

_KEPT_PLANS = 16


@dataclass(frozen=True)
class _Recorded:
    """Its slots are, in order: any flag, the blocks of the constants and of the arena, the inputs, the outputs."""

    plan: Plan
    recording: Recording
    outputs: list[Form]


class Engine:
    """Its arrays must have the types and the layouts of the program's ports. Calls from several threads take turns."""

    def __init__(self, program: Program, device: Device) -> None:
        self.program, self.device = program, device
        self._constants, self._constant_spans = _upload_constants(program, device)
        #: Its word is set once a kernel has met a value that is too large for fp16.
        self.overflow = None if program.overflow is None else self._constants[0]
        self._arena: list[Memory] = []
        self._kernels: dict[int, Executable] = {}  # by the identity of a launch
        self._recorded: Recent[tuple[tuple[int, ...], ...], _Recorded] = Recent(_KEPT_PLANS)
        self._lock = forks.lock()
        if not device.shares_host_memory:
            forks.lost_in_child(self)

    def plan(self, shapes: Sequence[tuple[int, ...]]) -> Plan:
        named = {port.name: shape for port, shape in zip(self.program.inputs, shapes, strict=True)}
        return make_plan(self.program, named, self.device.limits)

    def launch(self, inputs: Sequence[DeviceArray], outputs: Sequence[DeviceArray] = ()) -> Sequence[DeviceArray]:
        """Queue the program, and give its outputs: those that were passed, or else new ones."""
        with self._lock:
            recorded, memories, outputs = self._prepare(inputs, outputs)
            if recorded.plan.launches:
                recorded.recording.launch(memories)
            return outputs

    def profile(self, inputs: Sequence[DeviceArray]) -> list[tuple[SizedLaunch, float]]:
        """The seconds that each kernel takes on the device."""
        with self._lock:
            recorded, memories, _outputs = self._prepare(inputs, ())
            return list(zip(recorded.plan.launches, recorded.recording.profile(memories), strict=True))

    def _prepare(
        self, inputs: Sequence[DeviceArray], outputs: Sequence[DeviceArray]
    ) -> tuple[_Recorded, list[Memory], Sequence[DeviceArray]]:
        shapes = tuple([array.form.shape for array in inputs])
        if not (recorded := self._recorded.get(shapes)):
            recorded = self._recorded[shapes] = self._record(self.plan(shapes))
        outputs = outputs or [DeviceArray.empty(self.device, form) for form in recorded.outputs]
        own = self._constants + self._arena[: len(recorded.plan.arena.blocks)]
        return recorded, own + [array.memory for array in (*inputs, *outputs)], outputs

    def _record(self, plan: Plan) -> _Recorded:
        self._check_room(plan)
        self._grow_arena(plan.arena.blocks)
        program, first_block = self.program, len(self._constants)
        spans = dict(self._constant_spans)
        spans |= {buffer: Span(first_block + s.slot, s.offset, s.nbytes) for buffer, s in plan.arena.spans.items()}
        ports = enumerate(program.inputs + program.outputs, start=first_block + len(plan.arena.blocks))
        spans |= {port.buffer: Span(slot, 0, plan.nbytes[port.buffer]) for slot, port in ports}
        dispatches = [
            Dispatch(kernel, tuple(spans[i] for i in each.launch.buffers), each.parameters, each.workgroups, each.waits)
            for each, kernel in zip(plan.launches, self._executables(plan), strict=True)
        ]
        outputs = [
            form_of(shape, port.dtype, port.layout)
            for shape, port in zip(plan.output_shapes, program.outputs, strict=True)
        ]
        return _Recorded(plan, self.device.record(dispatches), outputs)

    def _check_room(self, plan: Plan) -> None:
        """A system lends more memory than it has, and kills the process that uses it."""
        ports = {port.buffer for port in self.program.inputs + self.program.outputs}
        nbytes, room = sum(plan.arena.blocks) + sum(plan.nbytes[each] for each in ports), self.device.info.memory
        if self.device.shares_host_memory and nbytes > room:
            needs = f"the call needs {nbytes / 2**20:,.0f} MiB of memory, and there are {room / 2**20:,.0f}"
            raise DeviceError(f"{needs}; use a smaller input")

    def _grow_arena(self, blocks: Sequence[int]) -> None:
        """All plans share it. It is freed before it grows, so that the old and the new never need room at once."""
        had = [memory.nbytes for memory in self._arena]
        needs = [max(sizes) for sizes in itertools.zip_longest(had, blocks, fillvalue=0)]
        if needs != had:
            kept, self._recorded, self._arena = self._recorded, Recent(_KEPT_PLANS), []
            self._arena = [self.device.allocate(nbytes) for nbytes in needs]
            self._recorded = kept

    def _executables(self, plan: Plan) -> list[Executable]:
        missing = [each.launch for each in plan.launches if id(each.launch) not in self._kernels]
        compiled = executables(self.device, [(launch.kernel, len(launch.parameters)) for launch in missing])
        self._kernels |= zip(map(id, missing), compiled, strict=True)
        return [self._kernels[id(each.launch)] for each in plan.launches]


def _upload_constants(program: Program, device: Device) -> tuple[list[Memory], dict[int, Span]]:
    values = {number: buffer.value for number, buffer in enumerate(program.buffers) if buffer.value is not None}
    sizes = {number: value.nbytes for number, value in values.items()}
    plan = pack_memory(sizes, device.limits.allocation_bytes)
    blocks = [np.zeros(nbytes, np.uint8) for nbytes in plan.blocks]
    for number, span in plan.spans.items():
        blocks[span.slot][span.offset :][: span.nbytes] = values[number].reshape(-1).view(np.uint8)
    memories, spans = [device.upload(block) for block in blocks], dict(plan.spans)
    if program.overflow is None:
        return memories, spans
    spans = {number: replace(span, slot=span.slot + 1) for number, span in spans.items()}
    return [device.allocate_flag(), *memories], spans | {program.overflow: Span(0, 0, 4)}
