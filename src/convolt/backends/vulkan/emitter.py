"""Kernels to SPIR-V. Every integer type is unsigned there; the instruction, not the type, says whether it is signed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from convolt.backends import words
from convolt.backends.vulkan import spirv
from convolt.backends.vulkan.interface import Interface
from convolt.backends.vulkan.spirv import Capability, Decoration, Extended, Id, Mode, Op, Storage
from convolt.backends.words import Lane
from convolt.errors import DeviceError
from convolt.lang import Role, ir
from convolt.lang.ir import Primitive
from convolt.scalar.dtypes import DType

Lanes: TypeAlias = list[Lane[Id]]  # a matrix fragment is opaque, and counts as one lane


@dataclass(frozen=True)
class Dialect:
    """What a device's shaders may use beyond Vulkan 1.2 with 8-bit and 16-bit storage."""

    float16: bool  # the type, with conversions that round to nearest even
    preserves_nan: bool
    int64: bool


_ON_FLOATS: dict[Primitive, Op | Extended] = {
    Primitive.ADD: Op.FAdd,
    Primitive.SUBTRACT: Op.FSub,
    Primitive.MULTIPLY: Op.FMul,
    Primitive.DIVIDE: Op.FDiv,
    Primitive.NEGATE: Op.FNegate,
    Primitive.FMA: Extended.Fma,
    Primitive.ABSOLUTE: Extended.FAbs,
    Primitive.FMAX: Extended.NMax,
    Primitive.SQRT: Extended.Sqrt,
    Primitive.EXP2: Extended.Exp2,
    Primitive.RECIPROCAL: Op.FDiv,
    Primitive.FLOOR: Extended.Floor,
    Primitive.ROUND: Extended.RoundEven,
    Primitive.LESS: Op.FOrdLessThan,
    Primitive.LESS_EQUAL: Op.FOrdLessThanEqual,
    Primitive.EQUAL: Op.FOrdEqual,
    Primitive.NOT_EQUAL: Op.FUnordNotEqual,
}
_ON_UNSIGNED: dict[Primitive, Op | Extended] = {
    Primitive.ADD: Op.IAdd,
    Primitive.SUBTRACT: Op.ISub,
    Primitive.MULTIPLY: Op.IMul,
    Primitive.DIVIDE: Op.UDiv,
    Primitive.REMAINDER: Op.UMod,
    Primitive.NEGATE: Op.SNegate,
    Primitive.SHIFT_LEFT: Op.ShiftLeftLogical,
    Primitive.SHIFT_RIGHT: Op.ShiftRightLogical,
    Primitive.AND: Op.BitwiseAnd,
    Primitive.OR: Op.BitwiseOr,
    Primitive.XOR: Op.BitwiseXor,
    Primitive.LESS: Op.ULessThan,
    Primitive.LESS_EQUAL: Op.ULessThanEqual,
    Primitive.EQUAL: Op.IEqual,
    Primitive.NOT_EQUAL: Op.INotEqual,
}
_INSTRUCTIONS: dict[str, dict[Primitive, Op | Extended]] = {  # by NumPy's letter for the kind of number
    "f": _ON_FLOATS,
    "u": _ON_UNSIGNED,
    "i": _ON_UNSIGNED
    | {
        Primitive.SHIFT_RIGHT: Op.ShiftRightArithmetic,
        Primitive.LESS: Op.SLessThan,
        Primitive.LESS_EQUAL: Op.SLessThanEqual,
    },
    "b": {Primitive.AND: Op.LogicalAnd, Primitive.OR: Op.LogicalOr, Primitive.XOR: Op.LogicalNotEqual},
}


def emit(function: ir.Function, dialect: Dialect) -> bytes:
    return _Emitter(function, dialect).assemble()


class _Emitter:
    def __init__(self, function: ir.Function, dialect: Dialect) -> None:
        self.function, self.dialect = function, dialect
        self.module = spirv.Module()
        self.interface = Interface(self.module, function)
        self.values: dict[ir.Op, Lanes] = {}

    def assemble(self) -> bytes:
        m = self.module
        m.modes.append((Mode.LocalSize, self.function.threads, 1, 1))
        if self.dialect.preserves_nan:
            m.capabilities.add(Capability.SignedZeroInfNanPreserve)
            m.modes.append((Mode.SignedZeroInfNanPreserve, 32))
        if self.function.matrix_unit:
            m.capabilities |= {Capability.CooperativeMatrixKHR, Capability.VulkanMemoryModel}
        with self.only_if(m.value(Op.ULessThan, m.bool, self.interface.workgroup(), self.interface.workgroup_count())):
            self.block(self.function.body)
        if Capability.Float16 in m.capabilities and self.dialect.float16:
            m.capabilities.add(Capability.RoundingModeRTE)
            m.modes.append((Mode.RoundingModeRTE, 16))
        return m.assemble()

    def block(self, block: ir.Block) -> None:
        for op in block:
            if isinstance(op, ir.Result):
                self.values[op] = self.result(op)
            else:
                self.statement(op)

    def result(self, op: ir.Result) -> Lanes:
        m = self.module
        match op:
            case ir.Constant():
                return self.constant(op)
            case ir.Parameter():
                return [Lane(self.interface.parameter(op.number))]
            case ir.Identifier():
                return [Lane(self.interface.identifier(op.builtin))]
            case ir.Compute(primitive=Primitive.CONVERT, arguments=(x,)):
                return self.convert(self.values[x], x.type.dtype, op.type.dtype)
            case ir.Compute(primitive=Primitive.BITCAST, arguments=(x,)) if DType.F32 not in (
                x.type.dtype,
                op.type.dtype,
            ):
                return self.values[x]
            case ir.Compute(primitive=Primitive.FMA) if op.type.dtype is DType.F16:
                return self.half_fma(op)
            case ir.Compute():
                return self.compute(op)
            case ir.Shuffle():
                return [self.values[value][lane] for value, lane in op.sources]
            case ir.Load():
                return self.load(op)
            case ir.ReadTexel():
                operands = self.interface.image(op.image, False), self.texel(op), spirv.LOD_OPERAND, m.integer(0)
                return [
                    Lane(x) for x in m.decompose(m.float, m.value(Op.ImageFetch, m.vector(m.float, 4), *operands), 4)
                ]
            case ir.Variable():
                return [Lane(m.variable(Storage.Function, each)) for each in self.register_types(op.type)]
            case ir.Read():
                cells = zip(self.register_types(op.type), self.values[op.variable], strict=True)
                loaded = [m.value(Op.Load, each, cell.register) for each, cell in cells]
                return [Lane(loaded[0])] if op.type.role else words.unpack(loaded, op.type.dtype, op.type.lanes)
            case ir.Recast():
                return self.to_fragment(op) if op.type.role else self.from_fragment(op)
            case ir.LoadFragment():
                return [Lane(self.load_fragment(op))]
            case ir.MultiplyFragments():
                factors = map(self.scalar, (op.a, op.b, op.sums))
                return [Lane(m.value(Op.CooperativeMatrixMulAddKHR, self.matrix_type(Role.SUMS), *factors))]
        raise NotImplementedError(op)

    def statement(self, op: ir.Op) -> None:
        m = self.module
        match op:
            case ir.Store():
                with self.only_if(self.scalar(op.mask) if op.mask else None):
                    self.store(op)
            case ir.WriteTexel():
                # Drivers drop a conversion to fp16 and back, and then truncate as they write the texel.
                rounded = self.round_as_half if op.image.dtype is DType.F16 else lambda x: x
                colour = m.compose(m.float, [rounded(lane.register) for lane in self.values[op.value]])
                m.statement(Op.ImageWrite, self.interface.image(op.image, True), self.texel(op), colour)
            case ir.Assign():
                lanes, type = self.values[op.value], op.value.type
                registers = [lanes[0].register] if type.role else self.pack(lanes, type.dtype)
                for cell, register in zip(self.values[op.variable], registers, strict=True):
                    m.statement(Op.Store, cell.register, register)
            case ir.Loop():
                self.loop(op)
            case ir.Branch():
                with self.only_if(self.scalar(op.condition), op.otherwise):
                    self.block(op.then)
            case ir.Barrier():
                semantics = spirv.ACQUIRE_RELEASE | spirv.WORKGROUP_MEMORY
                if Capability.VulkanMemoryModel in m.capabilities:
                    semantics |= spirv.MAKE_AVAILABLE | spirv.MAKE_VISIBLE
                m.statement(Op.ControlBarrier, *map(m.integer, (*[spirv.WORKGROUP_SCOPE] * 2, semantics)))
            case ir.Prefetch():
                pass
            case _:
                raise NotImplementedError(op)

    # Arithmetic

    def scalar(self, op: ir.Result) -> Id:
        return self.values[op][0].register

    def register_type(self, dtype: DType) -> Id:
        if words.is_long(dtype):
            if not self.dialect.int64:
                raise DeviceError("the model computes with 64-bit integers, which this Vulkan device lacks")
            self.module.capabilities.add(Capability.Int64)
            return self.module.type(Op.TypeInt, 64, 0)
        return {DType.BOOL: self.module.bool, DType.F32: self.module.float}.get(dtype, self.module.uint)

    def register_types(self, type: ir.Type) -> list[Id]:
        if type.role:
            return [self.matrix_type(type.role)]
        return [self.register_type(type.dtype)] * -(-type.lanes // words.per_word(type.dtype))

    def constant(self, op: ir.Constant) -> Lanes:
        m, dtype = self.module, op.type.dtype
        if op.type.role:
            assert op.value == 0
            return [Lane(m.constant(Op.ConstantNull, self.matrix_type(op.type.role)))]
        if dtype is DType.BOOL:
            register = m.constant(Op.ConstantTrue if op.value else Op.ConstantFalse, m.bool)
        else:
            high, low = divmod(words.repeated(op.value, dtype), 1 << 32)
            register = m.constant(Op.Constant, self.register_type(dtype), low, *[high] * words.is_long(dtype))
        return words.unpack([register] * op.type.lanes, dtype, op.type.lanes)

    def compute(self, op: ir.Compute) -> Lanes:
        general: dict[Primitive, Op | Extended] = {Primitive.SELECT: Op.Select, Primitive.BITCAST: Op.Bitcast}
        instruction = general.get(op.primitive) or _INSTRUCTIONS[op.arguments[0].type.dtype.numpy.kind][op.primitive]
        type = self.register_type(op.type.dtype)
        rows = zip(*(self.values[argument] for argument in op.arguments), strict=True)
        one = self.constant(ir.Constant(ir.Type(DType.F32), 1.0))[0][:1] if op.primitive is Primitive.RECIPROCAL else ()
        results = [self.module.value(instruction, type, *one, *(lane.register for lane in row)) for row in rows]
        if instruction is Op.FAdd or instruction is Op.FSub:  # kernels say where they want an FMA
            for result in results:
                self.module.decorate(result, Decoration.NoContraction)
        return [Lane(result) for result in results]

    def half_fma(self, op: ir.Compute) -> Lanes:
        m, pair = self.module, self.module.vector(self.half(), 2)
        rows = zip(*(self.pack(self.values[argument], DType.F16) for argument in op.arguments), strict=True)
        sums = [m.value(Extended.Fma, pair, *(m.value(Op.Bitcast, pair, word) for word in row)) for row in rows]
        return words.unpack([m.value(Op.Bitcast, m.uint, each) for each in sums], DType.F16, op.type.lanes)

    def convert(self, lanes: Lanes, source: DType, target: DType) -> Lanes:
        m = self.module
        if source is DType.F16:
            registers = dict.fromkeys(lane.register for lane in lanes)
            pairs = {word: m.value(Extended.UnpackHalf2x16, m.vector(m.float, 2), word) for word in registers}
            return [Lane(m.value(Op.CompositeExtract, m.float, pairs[word], place)) for word, place in lanes]
        if target is DType.F16:
            return words.unpack([self.to_halves(pair) for pair in words.pairs(lanes)], target, len(lanes))
        if source is not source.widened:
            return [Lane(self.extract(lane, source)) for lane in lanes]
        if source.is_float:
            instruction = Op.ConvertFToS if target.is_signed else Op.ConvertFToU
        elif target.is_float:
            instruction = Op.ConvertSToF if source.is_signed else Op.ConvertUToF
        elif words.is_long(source) != words.is_long(target):
            instruction = Op.SConvert if source.is_signed else Op.UConvert
        else:
            return lanes
        return [Lane(m.value(instruction, self.register_type(target), lane.register)) for lane in lanes]

    def to_halves(self, pair: list[Id]) -> Id:
        m = self.module
        if self.dialect.float16:
            return m.value(Op.Bitcast, m.uint, m.value(Op.FConvert, m.vector(self.half(), 2), m.compose(m.float, pair)))
        return m.value(Extended.PackHalf2x16, m.uint, m.compose(m.float, [self.round_as_half(x) for x in pair]))

    def round_as_half(self, x: Id) -> Id:
        """Some devices truncate in PackHalf2x16, which would darken a picture. This leaves them nothing to round."""
        m = self.module
        bits = m.value(Op.Bitcast, m.uint, x)
        is_odd = m.value(Op.BitFieldUExtract, m.uint, bits, m.integer(13), m.integer(1))
        bits = m.value(Op.IAdd, m.uint, m.value(Op.IAdd, m.uint, bits, is_odd), m.integer(0xFFF))
        bits = m.value(Op.BitwiseAnd, m.uint, bits, m.integer(~0x1FFF))
        overflows = m.value(Op.ULessThan, m.bool, m.integer(0x477FE000 << 1), m.value(Op.IAdd, m.uint, bits, bits))
        infinity = m.value(
            Op.BitwiseAnd, m.uint, m.value(Op.BitwiseOr, m.uint, bits, m.integer(0xFF << 23)), m.integer(-1 << 23)
        )
        rounded = m.value(Op.Bitcast, m.float, m.value(Op.Select, m.uint, overflows, infinity, bits))
        return m.value(Op.Select, m.float, m.value(Op.FOrdEqual, m.bool, x, x), rounded, x)

    def extract(self, lane: Lane[Id], dtype: DType) -> Id:
        m, bits = self.module, 8 * dtype.size
        instruction = Op.BitFieldSExtract if dtype.is_signed else Op.BitFieldUExtract
        return m.value(instruction, m.uint, lane.register, m.integer(lane.place * bits), m.integer(bits))

    def pack(self, lanes: Sequence[Lane[Id]], dtype: DType) -> list[Id]:
        m, bits = self.module, 8 * dtype.size

        def merge(group: Sequence[Lane[Id]]) -> Id:
            word, *others = (self.extract(lane, dtype) for lane in group)
            for place, other in enumerate(others, start=1):
                word = m.value(Op.BitFieldInsert, m.uint, word, other, m.integer(place * bits), m.integer(bits))
            return word

        return words.pack(lanes, dtype, merge)

    # Memory

    def texel(self, op: ir.ReadTexel | ir.WriteTexel) -> Id:
        return self.module.compose(self.module.uint, [self.scalar(op.x), self.scalar(op.y)])

    def load(self, op: ir.Load) -> Lanes:
        m, dtype, before = self.module, op.type.dtype, self.module.block
        width = self.interface.access_bytes(op.address, op.type.lanes)
        with self.only_if(self.scalar(op.mask) if op.mask else None):
            offsets = (offset for offset, _ in words.pieces(op.address, op.type.lanes, width))
            loaded = [self.interface.load(op.address, self.scalar(op.address.base), each, width) for each in offsets]
            inside = m.block
        type = m.vector(m.uint, -(-width // 4))
        if op.mask:
            loaded = [m.value(Op.Phi, type, x, inside, m.constant(Op.ConstantNull, type), before) for x in loaded]
        lanes: Lanes = []
        for piece in loaded:
            registers = m.decompose(m.uint, piece, -(-width // 4))
            if dtype is DType.F32:
                registers = [m.value(Op.Bitcast, m.float, word) for word in registers]
            elif words.is_long(dtype):
                pairs = [m.compose(m.uint, registers[i : i + 2]) for i in range(0, len(registers), 2)]
                registers = [m.value(Op.Bitcast, self.register_type(dtype), pair) for pair in pairs]
            lanes += words.unpack(registers, dtype, width // dtype.size)
        return lanes

    def store(self, op: ir.Store) -> None:
        m, lanes, dtype = self.module, self.values[op.value], op.address.dtype
        width = self.interface.access_bytes(op.address, len(lanes))
        for offset, part in words.pieces(op.address, len(lanes), width):
            registers = self.pack(lanes[part], dtype)
            if dtype is DType.F32:
                registers = [m.value(Op.Bitcast, m.uint, x) for x in registers]
            elif words.is_long(dtype):
                pairs = [m.value(Op.Bitcast, m.vector(m.uint, 2), x) for x in registers]
                registers = [word for pair in pairs for word in m.decompose(m.uint, pair, 2)]
            self.interface.store(op.address, self.scalar(op.address.base), offset, width, m.compose(m.uint, registers))

    # Control

    @contextmanager
    def only_if(self, condition: Id | None, otherwise: Sequence[ir.Op] = ()) -> Iterator[None]:
        if condition is None:
            yield
            return
        m = self.module
        then, other, end = m.new_id(), m.new_id(), m.new_id()
        m.statement(Op.SelectionMerge, end, 0)
        m.statement(Op.BranchConditional, condition, then, other if otherwise else end)
        m.start_block(then)
        yield
        m.statement(Op.Branch, end)
        if otherwise:
            m.start_block(other)
            self.block(list(otherwise))
            m.statement(Op.Branch, end)
        m.start_block(end)

    def loop(self, op: ir.Loop) -> None:
        m, before = self.module, self.module.block
        header, body, latch, end, following = (m.new_id() for _ in range(5))
        m.statement(Op.Branch, header)
        m.start_block(header)
        counter = m.value(Op.Phi, m.uint, m.integer(0), before, following, latch)
        goes_on = m.value(Op.SLessThan, m.bool, counter, self.scalar(op.count))
        m.statement(Op.LoopMerge, end, latch, spirv.DONT_UNROLL)
        m.statement(Op.BranchConditional, goes_on, body, end)
        m.start_block(body)
        self.values[op.counter] = [Lane(counter)]
        self.block(op.body)
        m.statement(Op.Branch, latch)
        m.start_block(latch)
        m.statement(Op.IAdd, m.uint, following, counter, m.integer(1))
        m.statement(Op.Branch, header)
        m.start_block(end)

    # Cooperative matrices

    def half(self) -> Id:
        self.module.capabilities.add(Capability.Float16)
        return self.module.type(Op.TypeFloat, 16)

    def matrix_type(self, role: Role) -> Id:
        m, unit = self.module, self.function.matrix_unit
        assert unit
        shape = {Role.A: (unit.m, unit.k), Role.B: (unit.k, unit.n), Role.SUMS: (unit.m, unit.n)}[role]
        element = m.float if role is Role.SUMS else self.half()
        use = list(Role).index(role)
        return m.type(Op.TypeCooperativeMatrixKHR, element, *map(m.integer, (spirv.SUBGROUP_SCOPE, *shape, use)))

    def load_fragment(self, op: ir.LoadFragment) -> Id:
        m, role, size = self.module, op.type.role, op.address.dtype.size
        assert role
        width = self.interface.access_bytes(op.address, op.address.alignment)
        start = self.interface.pointer(op.address, self.scalar(op.address.base), op.address.offset * size, width)
        order = spirv.ROW_MAJOR if role is Role.A else spirv.COLUMN_MAJOR
        operands = start, m.integer(order), m.integer(op.pitch * size // width), spirv.NON_PRIVATE_POINTER
        return m.value(Op.CooperativeMatrixLoadKHR, self.matrix_type(role), *operands)

    def to_fragment(self, op: ir.Recast) -> Lanes:
        assert op.type.role
        m, type = self.module, self.matrix_type(op.type.role)
        elements = self.pack(self.values[op.value], op.type.dtype)
        if op.type.dtype is DType.F16:
            pairs = [m.value(Op.Bitcast, m.vector(self.half(), 2), word) for word in elements]
            elements = [half for pair in pairs for half in m.decompose(self.half(), pair, 2)][: op.type.lanes]
        matrix = m.constant(Op.ConstantNull, type)
        for number, element in enumerate(elements):
            matrix = m.value(Op.CompositeInsert, type, element, matrix, number)
        return [Lane(matrix)]

    def from_fragment(self, op: ir.Recast) -> Lanes:
        m, is_half = self.module, op.type.dtype is DType.F16
        element, matrix = self.half() if is_half else m.float, self.scalar(op.value)
        elements = [m.value(Op.CompositeExtract, element, matrix, number) for number in range(op.type.lanes)]
        if is_half:
            return [Lane(m.value(Op.Bitcast, m.uint, m.compose(element, [half, half]))) for half in elements]
        return [Lane(x) for x in elements]
