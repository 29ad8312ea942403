"""The binary form of SPIR-V: the numbers from its specification, and a module to put instructions in."""

from __future__ import annotations

import struct
from array import array
from enum import IntEnum
from typing import TypeAlias

Id: TypeAlias = int

_MAGIC, _VERSION_1_5 = 0x07230203, 0x00010500


class Op(IntEnum):
    Extension = 10
    ExtInstImport = 11
    ExtInst = 12
    MemoryModel = 14
    EntryPoint = 15
    ExecutionMode = 16
    Capability = 17
    TypeVoid = 19
    TypeBool = 20
    TypeInt = 21
    TypeFloat = 22
    TypeVector = 23
    TypeImage = 25
    TypeArray = 28
    TypeRuntimeArray = 29
    TypeStruct = 30
    TypePointer = 32
    TypeFunction = 33
    ConstantTrue = 41
    ConstantFalse = 42
    Constant = 43
    ConstantNull = 46
    Function = 54
    FunctionEnd = 56
    Variable = 59
    Load = 61
    Store = 62
    AccessChain = 65
    Decorate = 71
    MemberDecorate = 72
    CompositeConstruct = 80
    CompositeExtract = 81
    CompositeInsert = 82
    ImageFetch = 95
    ImageWrite = 99
    ConvertFToU = 109
    ConvertFToS = 110
    ConvertSToF = 111
    ConvertUToF = 112
    UConvert = 113
    SConvert = 114
    FConvert = 115
    Bitcast = 124
    SNegate = 126
    FNegate = 127
    IAdd = 128
    FAdd = 129
    ISub = 130
    FSub = 131
    IMul = 132
    FMul = 133
    UDiv = 134
    FDiv = 136
    UMod = 137
    LogicalNotEqual = 165
    LogicalOr = 166
    LogicalAnd = 167
    Select = 169
    IEqual = 170
    INotEqual = 171
    ULessThan = 176
    SLessThan = 177
    ULessThanEqual = 178
    SLessThanEqual = 179
    FOrdEqual = 180
    FUnordNotEqual = 183
    FOrdLessThan = 184
    FOrdLessThanEqual = 188
    ShiftRightLogical = 194
    ShiftRightArithmetic = 195
    ShiftLeftLogical = 196
    BitwiseOr = 197
    BitwiseXor = 198
    BitwiseAnd = 199
    BitFieldInsert = 201
    BitFieldSExtract = 202
    BitFieldUExtract = 203
    ControlBarrier = 224
    Phi = 245
    LoopMerge = 246
    SelectionMerge = 247
    Label = 248
    Branch = 249
    BranchConditional = 250
    Return = 253
    TypeCooperativeMatrixKHR = 4456
    CooperativeMatrixLoadKHR = 4457
    CooperativeMatrixMulAddKHR = 4459


class Extended(IntEnum):
    """Instructions of the set GLSL.std.450."""

    RoundEven = 2
    FAbs = 4
    Floor = 8
    Exp2 = 29
    Sqrt = 31
    Fma = 50
    PackHalf2x16 = 58
    UnpackHalf2x16 = 62
    NMax = 80


class Capability(IntEnum):
    Shader = 1
    Float16 = 9
    Int64 = 11
    GroupNonUniform = 61
    StorageBuffer16BitAccess = 4433
    StorageBuffer8BitAccess = 4448
    SignedZeroInfNanPreserve = 4466
    RoundingModeRTE = 4467
    VulkanMemoryModel = 5345
    CooperativeMatrixKHR = 6022


class Mode(IntEnum):
    LocalSize = 17
    SignedZeroInfNanPreserve = 4461
    RoundingModeRTE = 4462


class Storage(IntEnum):
    UniformConstant = 0
    Input = 1
    Workgroup = 4
    Function = 7
    PushConstant = 9
    StorageBuffer = 12


class Decoration(IntEnum):
    Block = 2
    ArrayStride = 6
    BuiltIn = 11
    Aliased = 20
    NonWritable = 24
    Binding = 33
    DescriptorSet = 34
    Offset = 35
    NoContraction = 42


class BuiltIn(IntEnum):
    NumWorkgroups = 24
    WorkgroupId = 26
    LocalInvocationIndex = 29
    SubgroupId = 40
    SubgroupLocalInvocationId = 41


GL_COMPUTE = 5
LOGICAL_ADDRESSING, GLSL450_MEMORY, VULKAN_MEMORY = 0, 1, 3
WORKGROUP_SCOPE, SUBGROUP_SCOPE = 2, 3
ACQUIRE_RELEASE, WORKGROUP_MEMORY, MAKE_AVAILABLE, MAKE_VISIBLE = 0x8, 0x100, 0x2000, 0x4000
NON_PRIVATE_POINTER = 0x20
DONT_UNROLL = 0x2
DIM_2D, SAMPLED, STORAGE_IMAGE, LOD_OPERAND = 1, 1, 2, 0x2
UNKNOWN_FORMAT, RGBA32F, RGBA16F = 0, 1, 2
ROW_MAJOR, COLUMN_MAJOR = 0, 1


class Module:
    """A compute shader with one function. Types and constants are declared on first use."""

    def __init__(self) -> None:
        self.capabilities = {Capability.Shader}
        self.modes: list[tuple[int, ...]] = []
        self._ids = 0
        self._declared: dict[tuple[int, ...], Id] = {}
        self._interface: list[Id] = []
        self._decorations: list[int] = []
        self._globals: list[int] = []
        self._locals: list[int] = []
        self._code: list[int] = []
        self._extended = self.new_id()
        self.bool = self.type(Op.TypeBool)
        self.uint = self.type(Op.TypeInt, 32, 0)
        self.float = self.type(Op.TypeFloat, 32)
        #: The label of the block that is being written.
        self.block = self._entry = self.new_id()

    def new_id(self) -> Id:
        self._ids += 1
        return self._ids

    def type(self, op: Op, *operands: int) -> Id:
        if (op, *operands) not in self._declared:
            self._declared[op, *operands] = self.new_type(op, *operands)
        return self._declared[op, *operands]

    def new_type(self, op: Op, *operands: int) -> Id:
        """An aggregate of its own, which can be decorated."""
        self._globals += _encode(op, result := self.new_id(), *operands)
        return result

    def vector(self, element: Id, count: int) -> Id:
        return self.type(Op.TypeVector, element, count) if count > 1 else element

    def pointer(self, storage: Storage, pointee: Id) -> Id:
        return self.type(Op.TypePointer, storage, pointee)

    def constant(self, op: Op, type: Id, *operands: int) -> Id:
        if (op, type, *operands) not in self._declared:
            self._globals += _encode(op, type, result := self.new_id(), *operands)
            self._declared[op, type, *operands] = result
        return self._declared[op, type, *operands]

    def integer(self, value: int) -> Id:
        return self.constant(Op.Constant, self.uint, value & 0xFFFFFFFF)

    def variable(self, storage: Storage, pointee: Id) -> Id:
        words = _encode(Op.Variable, self.pointer(storage, pointee), result := self.new_id(), storage)
        if storage is Storage.Function:
            self._locals += words
        else:
            self._globals += words
            self._interface.append(result)
        return result

    def decorate(self, target: Id, decoration: Decoration, *operands: int, member: int | None = None) -> None:
        head = (Op.Decorate, target) if member is None else (Op.MemberDecorate, target, member)
        self._decorations += _encode(*head, decoration, *operands)

    def statement(self, op: Op, *operands: int) -> None:
        self._code += _encode(op, *operands)

    def value(self, op: Op | Extended, type: Id, *operands: int) -> Id:
        if isinstance(op, Extended):
            return self.value(Op.ExtInst, type, self._extended, op, *operands)
        self.statement(op, type, result := self.new_id(), *operands)
        return result

    def start_block(self, label: Id) -> None:
        self.statement(Op.Label, label)
        self.block = label

    def compose(self, element: Id, parts: list[Id]) -> Id:
        return self.value(Op.CompositeConstruct, self.vector(element, len(parts)), *parts) if parts[1:] else parts[0]

    def decompose(self, element: Id, vector: Id, count: int) -> list[Id]:
        return [self.value(Op.CompositeExtract, element, vector, i) for i in range(count)] if count > 1 else [vector]

    def assemble(self) -> bytes:
        void, main = self.type(Op.TypeVoid), self.new_id()
        signature = self.type(Op.TypeFunction, void)
        words = [_MAGIC, _VERSION_1_5, 0, self._ids + 1, 0]
        for capability in sorted(self.capabilities):
            words += _encode(Op.Capability, capability)
        if Capability.CooperativeMatrixKHR in self.capabilities:
            words += _encode(Op.Extension, *_string("SPV_KHR_cooperative_matrix"))
        words += _encode(Op.ExtInstImport, self._extended, *_string("GLSL.std.450"))
        memory_model = VULKAN_MEMORY if Capability.VulkanMemoryModel in self.capabilities else GLSL450_MEMORY
        words += _encode(Op.MemoryModel, LOGICAL_ADDRESSING, memory_model)
        words += _encode(Op.EntryPoint, GL_COMPUTE, main, *_string("main"), *self._interface)
        for mode in self.modes:
            words += _encode(Op.ExecutionMode, main, *mode)
        words += self._decorations + self._globals
        words += _encode(Op.Function, void, main, 0, signature) + _encode(Op.Label, self._entry)
        words += self._locals + self._code + _encode(Op.Return) + _encode(Op.FunctionEnd)
        return array("I", words).tobytes()


def _encode(op: int, *operands: int) -> list[int]:
    return [len(operands) + 1 << 16 | op, *operands]


def _string(text: str) -> tuple[int, ...]:
    count = len(text) // 4 + 1
    return struct.unpack(f"<{count}I", text.encode().ljust(4 * count, b"\0"))
