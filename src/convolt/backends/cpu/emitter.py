"""The CPU's dialect of LLVM IR. A workgroup is one call of the function, and its shared memory is scratch."""

from functools import reduce

from convolt.backends import llvm
from convolt.backends.cpu import host
from convolt.backends.cpu.halves import HalfConverter
from convolt.lang import ir
from convolt.scalar.dtypes import DType

_WIDEST_VECTOR = 64


class CpuEmitter(llvm.Emitter):
    """Emits `kernel(arguments, memories, scratch, workgroup)`.

    `arguments` holds the parameters and then, for each buffer, a position in `memories` and an offset from the address
    that is there. So a table of commands can be run on other memories without being touched.
    """

    index_bits = 64

    def __init__(self, function: ir.Function) -> None:
        super().__init__(function)
        assert function.threads == 1
        self._streamed = {op.memory for op in ir.walk(function.body) if isinstance(op, ir.Stream)}
        offsets, self.scratch_bytes = function.place_shared(_WIDEST_VECTOR)
        self._starts: dict[ir.Memory, str] = {
            memory: self.value(f"getelementptr i8, ptr %scratch, i64 {offset}") for memory, offset in offsets.items()
        }
        for slot in range(function.buffers):
            position, offset = (self._word("%arguments", function.parameters + 2 * slot + i) for i in range(2))
            start = self.value(f"inttoptr i64 {self._word('%memories', position)} to ptr")
            self._starts[ir.Argument(slot)] = self.value(f"getelementptr i8, ptr {start}, i64 {offset}")

    def signature(self) -> str:
        return "define void @kernel(ptr %arguments, ptr %memories, ptr noalias %scratch, i64 %workgroup) nounwind"

    def memory(self, memory: ir.Memory) -> str:
        return f"ptr {self._starts[memory]}"

    def alignment(self, address: ir.Address) -> int:
        """A buffer may be a user's array, which is aligned only for its elements."""
        elements = address.alignment if isinstance(address.memory, ir.Shared) else 1
        return min(elements * address.dtype.size, _WIDEST_VECTOR)

    def result(self, op: ir.Result) -> str:
        match op:
            case ir.Parameter():
                return self._word("%arguments", op.number)
            case ir.Identifier():
                return "%workgroup" if op.builtin is ir.Builtin.WORKGROUP else "0"
        return super().result(op)

    def compute(self, op: ir.Compute) -> str:
        if op.primitive is not ir.Primitive.DOT:
            return super().compute(op)
        (*factors, sums), type, count = op.arguments, self.type(op.type), op.type.lanes
        intrinsic, terms = host.dot_instruction(factors[0].type.dtype, count), factors[0].type.lanes // count
        if intrinsic and terms == 4:
            return self.call(type, intrinsic, *map(self.typed, (sums, *factors)))
        if intrinsic:  # LLVM joins it with the addition where there is an instruction for both
            parts = [self.call(type, intrinsic, *map(self.typed, factors))]
        else:
            wide = ir.Type(op.type.dtype, terms * count)
            each = self.value(f"mul {self.type(wide)} {', '.join(self.convert(x, wide) for x in factors)}")
            parts = [self.permute(self.type(wide), each, "poison", range(i, wide.lanes, terms)) for i in range(terms)]
        return reduce(lambda total, part: self.value(f"add {type} {total}, {part}"), parts, self.values[sums])

    def convert(self, x: ir.Result, type: ir.Type) -> str:
        if DType.F16 not in (x.type.dtype, type.dtype) or host.features().get("f16c", True):
            return super().convert(x, type)
        converter = HalfConverter(self, type.lanes)
        return (converter.narrow if type.dtype is DType.F16 else converter.widen)(self.values[x])

    def statement(self, op: ir.Op) -> None:
        if isinstance(op, ir.Prefetch):
            self.call("void", "llvm.prefetch", self.pointer(op.address), "i32 0", "i32 2", "i32 1")
        elif isinstance(op, ir.Store) and op.mask and op.mask.type.lanes > 1:
            self.call("void", "llvm.masked.store", self.typed(op.value), self._aligned(op.address), self.typed(op.mask))
        elif not isinstance(op, ir.Stream):
            super().statement(op)

    def store(self, op: ir.Store) -> None:
        """The locked instruction with which a thread reports its work also drains what it has streamed."""
        address, lanes = op.address, op.value.type.lanes
        if address.memory in self._streamed and min(lanes, address.alignment) * address.dtype.size >= _WIDEST_VECTOR:
            hints = f"align {_WIDEST_VECTOR}, !nontemporal !{{i32 1}}"
            self.line(f"store {self.typed(op.value)}, {self.pointer(address)}, {hints}")
        else:
            super().store(op)

    def load(self, op: ir.Load) -> str:
        """A load with a scalar mask reads zeros from elsewhere, which needs no branch."""
        if not op.mask:
            return super().load(op)
        if op.mask.type.lanes > 1:
            type = self.type(op.type)
            return self.call(
                type, "llvm.masked.load", self._aligned(op.address), self.typed(op.mask), f"{type} zeroinitializer"
            )
        nbytes = op.type.lanes * op.type.dtype.size
        self.globals[f"@zeros{nbytes} = private constant [{nbytes} x i8] zeroinitializer, align {_WIDEST_VECTOR}"] = (
            None
        )
        pointer = self.value(f"select {self.typed(op.mask)}, {self.pointer(op.address)}, ptr @zeros{nbytes}")
        return self.value(f"load {self.type(op.type)}, ptr {pointer}, align {self.alignment(op.address)}")

    def _aligned(self, address: ir.Address) -> str:
        return self.pointer(address).replace(" ", f" align {address.dtype.size} ")

    def _word(self, table: str, number: int | str) -> str:
        return self.value(f"load i64, ptr {self.value(f'getelementptr i64, ptr {table}, i64 {number}')}")
