"""CUDA's dialect of LLVM IR, and the PTX that comes of it."""

from collections.abc import Sequence

from convolt.backends import llvm, ptx, words
from convolt.lang import ir
from convolt.scalar.dtypes import DType

_SHARED_ALIGNMENT = 1024  # the period of Hopper's swizzle
_REGISTER_TYPES = {"r": "i32", "f": "float", "l": "i64", "n": "i32"}
_SPECIAL_FUNCTIONS = {
    ir.Primitive.EXP2: "llvm.nvvm.ex2.approx.ftz.f32",
    ir.Primitive.RECIPROCAL: "llvm.nvvm.rcp.approx.ftz.f",
}
#: The oldest architecture and PTX version that have what each generation's kernels use. Drivers compile them forward.
_TARGETS = {ptx.TURING: ("sm_75", "+ptx65"), ptx.AMPERE: ("sm_80", "+ptx70"), ptx.HOPPER: ("sm_90a", "+ptx80")}


class CudaEmitter(llvm.Emitter):
    """Emits `kernel(buffers..., parameters...)`. Its shared memory is one block, whose size the launch gives."""

    index_bits = 32

    def __init__(self, function: ir.Function, capability: tuple[int, int]) -> None:
        super().__init__(function)
        self._capability, self._written = capability, function.written
        self._offsets, self.shared_bytes = function.place_shared(_SHARED_ALIGNMENT)
        self.globals[f"@shared = external addrspace(3) global [0 x i8], align {_SHARED_ALIGNMENT}"] = None
        self.globals["!0 = !{}"] = None

    def to_ptx(self) -> str:
        import llvmlite.binding as binding

        binding.initialize_all_targets()
        binding.initialize_all_asmprinters()
        generation = self._capability if self._capability in _TARGETS else ptx.AMPERE
        machine = binding.Target.from_triple("nvptx64-nvidia-cuda").create_target_machine(*_TARGETS[generation], opt=2)
        return str(machine.emit_assembly(llvm.parse(self.module(), machine)))

    def arguments(self) -> list[str]:
        buffers = [f"ptr addrspace(1) %buffer{slot}" for slot in range(self.function.buffers)]
        return buffers + [f"i32 %parameter{number}" for number in range(self.function.parameters)]

    def signature(self) -> str:
        bounds = f'"nvvm.maxntid"="{self.function.threads}" "nvvm.minctasm"="{self.function.occupancy}"'
        return f"define ptx_kernel void @kernel({', '.join(self.arguments())}) nounwind convergent {bounds}"

    def memory(self, memory: ir.Memory) -> str:
        if isinstance(memory, ir.Argument):
            return f"ptr addrspace(1) %buffer{memory.slot}"
        return "ptr addrspace(3) " + self.value(
            f"getelementptr i8, ptr addrspace(3) @shared, i32 {self._offsets[memory]}"
        )

    def alignment(self, address: ir.Address) -> int:
        return min(address.alignment * address.dtype.size, 16)

    def load_hint(self, memory: ir.Memory) -> str:
        return ", !invariant.load !0" if isinstance(memory, ir.Argument) and memory not in self._written else ""

    def result(self, op: ir.Result) -> str:
        unit = self.function.matrix_unit
        match op:
            case ir.Parameter():
                return f"%parameter{op.number}"
            case ir.Identifier():
                return self._identifier(op.builtin)
            case ir.Compute(primitive=primitive, arguments=(x,)) if primitive in _SPECIAL_FUNCTIONS:
                lanes = [
                    self.call("float", _SPECIAL_FUNCTIONS[primitive], f"float {lane}")
                    for lane in self.split(self.values[x], x.type)
                ]
                return self.join(lanes, op.type)
            case ir.LoadFragment():
                assert unit and op.type.role
                size = op.address.dtype.size
                load = ptx.load_fragment(unit, op.type.role, op.pitch * size)
                return self.join(self.assembly(load, [self.shared_base(op.address), op.address.offset * size]), op.type)
            case ir.MultiplyFragments():
                assert unit
                inputs = [word for x in (op.a, op.b, op.sums) for word in self.split(self.values[x], x.type)]
                return self.join(self.assembly(ptx.multiply_fragments(unit, self._capability), inputs), op.type)
        return super().result(op)

    def compute(self, op: ir.Compute) -> str:
        """A clamp that lets a NaN through is one instruction from Ampere on."""
        match op.arguments:
            case (ir.Compute(primitive=ir.Primitive.LESS, arguments=compared), ir.Constant() as bound, x) if (
                op.type.dtype is DType.F32 and set(compared) == {bound, x} and self._capability >= ptx.AMPERE
            ):
                intrinsic = "llvm.maximum" if compared[0] is x else "llvm.minimum"
                return self.call(self.type(op.type), intrinsic, self.typed(x), self.typed(bound))
        return super().compute(op)

    def statement(self, op: ir.Op) -> None:
        if isinstance(op, ir.Barrier):
            self.assembly(ptx.Assembly("bar.sync 0;", "", ""), [])
        elif isinstance(op, ir.Store) and op.mask and isinstance(op.address.memory, ir.Argument):
            self._predicated_store(op, op.mask)
        elif not isinstance(op, ir.Prefetch):
            super().statement(op)

    def assembly(self, assembly: ptx.Assembly, inputs: Sequence[object], in_place: bool = False) -> list[str]:
        """Its outputs. With `in_place`, each starts as one of the last inputs."""
        outputs = [_REGISTER_TYPES[letter] for letter in assembly.outputs]
        letters = assembly.inputs + assembly.outputs * in_place
        arguments = ", ".join(f"{_REGISTER_TYPES[letter]} {x}" for letter, x in zip(letters, inputs, strict=True))
        constraints = [f"={'&' * (not in_place)}{letter}" for letter in assembly.outputs] + list(assembly.inputs)
        constraints += [*map(str, range(len(outputs) * in_place)), "~{memory}"]
        returns = f"{{{', '.join(outputs)}}}" if outputs[1:] else outputs[0] if outputs else "void"
        call = f'call {returns} asm sideeffect "{assembly.text}", "{",".join(constraints)}"({arguments}) convergent'
        if not outputs:
            self.line(call)
            return []
        result = self.value(call)
        return (
            [self.value(f"extractvalue {returns} {result}, {i}") for i in range(len(outputs))]
            if outputs[1:]
            else [result]
        )

    def shared_base(self, address: ir.Address) -> str:
        """`address` without its offset, in bytes from the start of shared memory."""
        start = self.value(f"ptrtoint {self.memory(address.memory)} to i32")
        return self.value(f"add i32 {start}, {self.value(f'mul {self.typed(address.base)}, {address.dtype.size}')}")

    def split(self, value: str, type: ir.Type) -> list[str]:
        """A vector as 32-bit registers."""
        parts = _as_words(type)
        if type == parts and type.lanes == 1:
            return [value]
        vector = self.value(f"bitcast {self.type(type)} {value} to {self.type(parts)}")
        return [self.value(f"extractelement {self.type(parts)} {vector}, i32 {i}") for i in range(parts.lanes)]

    def join(self, registers: Sequence[str], type: ir.Type) -> str:
        parts, vector = _as_words(type), "poison"
        if type == parts and type.lanes == 1:
            return registers[0]
        for i, register in enumerate(registers):
            element = f"{self.type(ir.Type(parts.dtype))} {register}"
            vector = self.value(f"insertelement {self.type(parts)} {vector}, {element}, i32 {i}")
        return self.value(f"bitcast {self.type(parts)} {vector} to {self.type(type)}")

    def _predicated_store(self, op: ir.Store, mask: ir.Result) -> None:
        """Behind a branch, LLVM would sink the whole sum to its store, and keep every input alive until then."""
        address, type = op.address, op.value.type
        width = words.access_bytes(address, type.lanes)
        count, unit = max(width // 4, 1), f"i{8 * min(width, 4)}"
        vector = f"<{type.lanes * address.dtype.size // min(width, 4)} x {unit}>"
        bits = self.value(f"bitcast {self.typed(op.value)} to {vector}")
        start, test = (
            self.value(f"ptrtoint {self.pointer(address)} to i64"),
            self.value(f"zext {self.typed(mask)} to i32"),
        )
        for piece in range(type.lanes * address.dtype.size // width):
            data = [self.value(f"extractelement {vector} {bits}, i32 {piece * count + i}") for i in range(count)]
            data = [self.value(f"zext {unit} {x} to i32") for x in data] if width < 4 else data
            store = (
                f"st.global{f'.v{count}' * (count > 1)}.b{unit[1:]} [$1+{piece * width}], {ptx.registers(2, count)};"
            )
            text = f"{{.reg .pred wanted; setp.ne.b32 wanted, $0, 0; @wanted {store}}}"
            self.assembly(ptx.Assembly(text, "", "rl" + "r" * count), [test, start, *data])

    def _identifier(self, builtin: ir.Builtin) -> str:
        if builtin is ir.Builtin.WORKGROUP:
            return self.call("i32", "llvm.nvvm.read.ptx.sreg.ctaid.x")
        thread = self.call("i32", "llvm.nvvm.read.ptx.sreg.tid.x")
        if builtin is ir.Builtin.SUBGROUP:  # the shuffle tells the compiler that it is the same across the warp
            broadcast = ptx.Assembly("shfl.sync.idx.b32 $0, $1, 0, 31, -1;", "r", "r")
            return self.assembly(broadcast, [self.value(f"lshr i32 {thread}, 5")])[0]
        return thread if builtin is ir.Builtin.THREAD else self.value(f"and i32 {thread}, 31")


def _as_words(type: ir.Type) -> ir.Type:
    return ir.Type(DType.F32 if type.dtype is DType.F32 else DType.U32, type.lanes * type.dtype.size // 4)
