"""The operations of `convolt.lang.hopper`, each as one PTX instruction."""

import itertools
from collections.abc import Sequence

from convolt.backends import ptx
from convolt.backends.cuda.emitter import CudaEmitter
from convolt.lang import hopper, ir

TENSOR_MAP_BYTES = 128

_SWIZZLE_128_BYTES = 1 << 62
_LINE_BYTES = 128
_EIGHT_ROWS = 8 * 128  # bytes from one group of swizzled rows to the next


class HopperEmitter(CudaEmitter):
    """The kernel takes its tensor maps by value, after the parameters.

    On Hopper it may start while the kernel before it is running, and waits for that just before it touches a buffer.
    """

    def __init__(self, function: ir.Function, capability: tuple[int, int]) -> None:
        super().__init__(function, capability)
        self.may_start_early, self._zero = capability == ptx.HOPPER, ""
        self.maps = list(
            dict.fromkeys(op.map for op in ir.walk(function.body) if isinstance(op, hopper.BulkCopy | hopper.BulkStore))
        )

    def block(self, block: Sequence[ir.Op]) -> None:
        if block is self.function.body and self.may_start_early:
            for slot, nbytes in self.function.previews:
                self._preview(slot, nbytes)
            ahead = list(itertools.takewhile(lambda op: not any(map(_touches_buffer, ir.walk([op]))), block))
            super().block(ahead)
            self._await_predecessor()
            block = block[len(ahead) :]
        super().block(block)

    def memory(self, memory: ir.Memory) -> str:
        start = super().memory(memory)
        if isinstance(memory, ir.Argument) and self._zero:
            return "ptr addrspace(1) " + self.value(f"getelementptr i8, {start}, i64 {self._zero}")
        return start

    def arguments(self) -> list[str]:
        maps = [f"ptr byval([{TENSOR_MAP_BYTES} x i8]) align 64 %map{number}" for number in range(len(self.maps))]
        return super().arguments() + maps

    def result(self, op: ir.Result) -> str:
        return self._descriptor(op) if isinstance(op, hopper.Descriptor) else super().result(op)

    def statement(self, op: ir.Op) -> None:
        match op:
            case hopper.InitializeSignal():
                self._instruction(f"mbarrier.init.shared::cta.b64 [$0], {op.arrivals};", self._shared(op.address))
            case hopper.Arrive(nbytes=0):
                self._instruction("mbarrier.arrive.shared::cta.b64 _, [$0];", self._shared(op.address))
            case hopper.Arrive():
                self._instruction(
                    f"mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], {op.nbytes};", self._shared(op.address)
                )
            case hopper.AwaitPhase():
                test = "mbarrier.try_wait.parity.shared::cta.b64 over, [$0], $1;"
                text = f"{{.reg .pred over; again: {test} @!over bra again;}}"
                self._instruction(text, self._shared(op.address), self.values[op.parity])
            case hopper.BulkCopy():
                text = "shared::cluster.global.mbarrier::complete_tx::bytes [$0], TENSOR, [$1];"
                self._bulk_copy(op, text, op.target, op.signal)
            case hopper.BulkStore():
                self._bulk_copy(
                    op, "global.shared::cta.bulk_group TENSOR, [$0]; cp.async.bulk.commit_group;", op.source
                )
            case hopper.AwaitStores():
                self._instruction(f"cp.async.bulk.wait_group.read {op.pending};")
            case hopper.WarpgroupBarrier():  # barrier 0 is the workgroup's
                self._instruction(f"bar.sync $0, {hopper.WARPGROUP};", self.value(f"add {self.typed(op.warpgroup)}, 1"))
            case hopper.OpenProducts():
                self._instruction("wgmma.fence.sync.aligned;")
            case hopper.StartProduct():
                self._start_product(op)
            case hopper.CloseProducts():
                self._instruction("wgmma.commit_group.sync.aligned;")
            case hopper.AwaitProducts():  # the sums pass through it, so that no use of them moves ahead of it
                self._update(op.sums, f"wgmma.wait_group.sync.aligned {op.pending};", "", [])
            case hopper.TransposeBlocks():
                load = "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {a, b, c, d}, [$0];"
                store = "stmatrix.sync.aligned.m8n8.x4.shared.b16 [$1], {a, b, c, d};"
                self._instruction(f"{{.reg .b32 a, b, c, d; {load} {store}}}", *map(self._shared, op.addresses))
            case hopper.PublishShared():
                self._instruction("fence.proxy.async.shared::cta;")
            case hopper.SetRegisters():
                self._instruction(f"setmaxnreg.{'inc' if op.is_increase else 'dec'}.sync.aligned.u32 {op.count};")
            case _:
                super().statement(op)

    def _preview(self, slot: int, nbytes: int) -> None:
        """Between them, all threads of the launch ask for each line of the buffer."""
        workgroup, thread, workgroups = (
            self.call("i32", f"llvm.nvvm.read.ptx.sreg.{name}.x") for name in ("ctaid", "tid", "nctaid")
        )
        line = self.value(f"add i32 {self.value(f'mul i32 {workgroup}, {self.function.threads}')}, {thread}")
        step = self.value(f"mul i32 {workgroups}, {self.function.threads}")
        test = f"setp.ge.u32 ends, line, {-(-nbytes // _LINE_BYTES)}; @ends bra done;"
        fetch = f"mad.wide.u32 place, line, {_LINE_BYTES}, $0; prefetch.global.L2 [place]; add.u32 line, line, $2;"
        setup = ".reg .pred ends; .reg .u32 line; .reg .u64 place; mov.u32 line, $1;"
        start = self.value(f"ptrtoint {self.memory(ir.Argument(slot))} to i64")
        self.assembly(ptx.Assembly(f"{{{setup} more: {test} {fetch} bra more; done:}}", "", "lrr"), [start, line, step])

    def _await_predecessor(self) -> None:
        """Then the next kernel may start in its turn.

        A read-only load is free to move ahead of the wait, so two things hold it back. For LLVM, every address depends
        on the result. For the driver, there is a branch behind the wait that it cannot tell is always taken.
        """
        wait = "griddepcontrol.wait; griddepcontrol.launch_dependents;"
        test = "mov.u32 time, %clock; mov.u32 row, %ctaid.y; and.b32 time, time, row; setp.eq.u32 goes, time, 0;"
        text = f"{{.reg .u32 time, row; .reg .pred goes; {wait} {test} @goes bra.uni on; exit; on: mov.u64 $0, 0;}}"
        (self._zero,) = self.assembly(ptx.Assembly(text, "l", ""), [])

    def _bulk_copy(self, op: hopper.BulkCopy | hopper.BulkStore, tail: str, *shared: ir.Address) -> None:
        number, rank = len(super().arguments()) + self.maps.index(op.map), len(op.map.sizes)
        setup = f".reg .u64 map; mov.u64 map, kernel_param_{number}; cvta.param.u64 map, map;"
        tail = tail.replace("TENSOR", f"[map, {ptx.registers(len(shared), rank)}]")
        if offsets := [f"offset{i}" for i in range(len(op.corner) - rank)]:
            for place, name in enumerate(offsets, start=len(shared) + rank):
                setup += f" .reg .u16 {name}; cvt.u16.u32 {name}, ${place};"
            tail = tail.replace(".mbarrier", ".im2col.mbarrier").replace(";", f", {{{', '.join(offsets)}}};")
        inputs = [*map(self._shared, shared), *(self.values[i] for i in op.corner)]
        self._instruction(f"{{{setup} cp.async.bulk.tensor.{rank}d.{tail}}}", *inputs)

    def _descriptor(self, op: hopper.Descriptor) -> str:
        """Its fields count 16-byte pieces. The constant offset is added last, so that neighbours share the rest."""
        size = op.address.dtype.size
        start = self.value(f"zext i32 {self.value(f'lshr i32 {self.shared_base(op.address)}, 4')} to i64")
        fields = max(op.pitch * size >> 4, 1) << 16 | (_EIGHT_ROWS >> 4) << 32 | _SWIZZLE_128_BYTES
        return self.value(f"add i64 {start}, {fields + (op.address.offset * size >> 4)}")

    def _start_product(self, op: hopper.StartProduct) -> None:
        count, name = op.sums.type.lanes, ptx.TYPE_NAMES[op.b.address.dtype]
        if isinstance(op.a, hopper.Descriptor):
            inputs, letters, a, transposes = [self.values[op.a]], "l", f"${count}", f"{op.a.is_transposed:d}, "
        else:
            inputs, letters, a, transposes = (
                self.split(self.values[op.a], op.a.type),
                "rrrr",
                ptx.registers(count, 4),
                "",
            )
        b = count + len(inputs)
        text = (
            f"{{.reg .pred adds; setp.ne.b32 adds, ${b + 1}, 0; "
            f"wgmma.mma_async.sync.aligned.m64n{2 * count}k16.f32.{name}.{name} "
            f"{ptx.registers(0, count)}, {a}, ${b}, adds, 1, 1, {transposes}{op.b.is_transposed:d};}}"
        )
        adds = self.value(f"zext {self.typed(op.accumulates)} to i32")
        self._update(op.sums, text, letters + "lr", [*inputs, self.values[op.b], adds])

    def _update(self, sums: ir.Variable, text: str, letters: str, inputs: list[str]) -> None:
        type, slot = self.type(sums.type), self.values[sums]
        before = self.split(self.value(f"load {type}, ptr {slot}"), sums.type)
        after = self.assembly(ptx.Assembly(text, "f" * len(before), letters), inputs + before, in_place=True)
        self.line(f"store {type} {self.join(after, sums.type)}, ptr {slot}")

    def _instruction(self, text: str, *inputs: str) -> None:
        self.assembly(ptx.Assembly(text, "", "r" * len(inputs)), inputs)

    def _shared(self, address: ir.Address) -> str:
        return self.value(f"add i32 {self.shared_base(address)}, {address.offset * address.dtype.size}")


def _touches_buffer(op: ir.Op) -> bool:
    is_access = any(isinstance(address.memory, ir.Argument) for address in op.addresses)
    return is_access or isinstance(op, hopper.BulkCopy | hopper.BulkStore)
