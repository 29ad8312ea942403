"""Kernels to OpenCL C. Indices are `int`. Other integers are unsigned, so wrap, and are cast where sign matters."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from convolt.backends import ptx, words
from convolt.backends.words import Lane
from convolt.lang import ir
from convolt.lang.ir import Primitive
from convolt.scalar.dtypes import DType

Lanes: TypeAlias = list[Lane[str]]


@dataclass(frozen=True)
class Dialect:
    has_half: bool  # cl_khr_fp16
    capability: tuple[int, int] | None  # of an NVIDIA GPU, whose compiler takes inline PTX


_EXPRESSIONS = {
    Primitive.ADD: "{} + {}",
    Primitive.SUBTRACT: "{} - {}",
    Primitive.MULTIPLY: "{} * {}",
    Primitive.DIVIDE: "{} / {}",
    Primitive.REMAINDER: "{} % {}",
    Primitive.NEGATE: "-{}",
    Primitive.FMA: "{} * {} + {}",  # contracted where that is fast; fma() itself may be emulated
    Primitive.ABSOLUTE: "fabs({})",
    Primitive.FMAX: "fmax({}, {})",
    Primitive.SQRT: "sqrt({})",
    Primitive.EXP2: "EXP2({})",
    Primitive.RECIPROCAL: "RECIPROCAL({})",
    Primitive.FLOOR: "floor({})",
    Primitive.ROUND: "rint({})",
    Primitive.SHIFT_LEFT: "{} << {}",
    Primitive.SHIFT_RIGHT: "{} >> {}",
    Primitive.AND: "{} & {}",
    Primitive.OR: "{} | {}",
    Primitive.XOR: "{} ^ {}",
    Primitive.LESS: "{} < {}",
    Primitive.LESS_EQUAL: "{} <= {}",
    Primitive.EQUAL: "{} == {}",
    Primitive.NOT_EQUAL: "{} != {}",
    Primitive.SELECT: "{} ? {} : {}",
}
_BY_TYPE = {
    DType.INDEX: {Primitive.DIVIDE: "(uint){} / (uint){}", Primitive.REMAINDER: "(uint){} % (uint){}"},
    **{
        dtype: {
            Primitive.SHIFT_RIGHT: f"({signed}){{}} >> {{}}",
            Primitive.LESS: f"({signed}){{}} < ({signed}){{}}",
            Primitive.LESS_EQUAL: f"({signed}){{}} <= ({signed}){{}}",
        }
        for dtype, signed in ((DType.I32, "int"), (DType.I64, "long"))
    },
}
_BUILTINS = {
    ir.Builtin.WORKGROUP: "get_group_id(0)",
    ir.Builtin.THREAD: "get_local_id(0)",
    ir.Builtin.SUBGROUP: "get_local_id(0) / 32",  # only NVIDIA's warps are ever used
    ir.Builtin.SUBGROUP_THREAD: "get_local_id(0) % 32",
}
_UNITS = {1: "uchar", 2: "ushort", 4: "uint", 8: "uint2", 16: "uint4"}  # by bytes
_FROM_HALF = [
    ptx.Assembly(f"{{.reg .b16 h0, h1; mov.b32 {{h0, h1}}, $1; cvt.f32.f16 $0, h{i};}}", "f", "r") for i in range(2)
]
_TO_HALVES = ptx.Assembly(
    "{.reg .b16 a, b; cvt.rn.f16.f32 a, $1; cvt.rn.f16.f32 b, $2; mov.b32 $0, {a, b};}", "r", "ff"
)
_TO_ADDRESS = ptx.Assembly("cvt.u32.u64 $0, $1;", "r", "l")
# OpenCL promises nothing about the accuracy of the native functions, but NVIDIA does.
_NATIVE = "#define EXP2 native_exp2\n#define RECIPROCAL native_recip"
_PORTABLE = "#define EXP2 exp2\n#define RECIPROCAL(x) (1.0f / (x))"
_HALVES = """
float from_half(uint word, int place) { return vload_half(place, (const __private half *)&word); }
uint to_halves(float a, float b) { uint w; vstore_half2_rte((float2)(a, b), 0, (__private half *)&w); return w; }
__constant sampler_t nearest = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_NONE | CLK_FILTER_NEAREST;
"""


def emit(function: ir.Function, dialect: Dialect) -> str:
    """The kernel `run`. It takes each image, or each buffer and an offset in bytes, and then the parameters."""
    return _Emitter(function, dialect).source()


class _Emitter:
    def __init__(self, function: ir.Function, dialect: Dialect) -> None:
        self.function, self.dialect = function, dialect
        self.values: dict[ir.Op, Lanes] = {}
        self.memories: dict[ir.Memory, tuple[str, str]] = {}  # address space and name
        self.lines: list[str] = []
        self.numbers = itertools.count()

    def source(self) -> str:
        arguments = self.declare_memories() + [f"int parameter{number}" for number in range(self.function.parameters)]
        self.block(self.function.body)
        head = f"__kernel __attribute__((reqd_work_group_size({self.function.threads}, 1, 1))) void run"
        pragma = "#pragma OPENCL EXTENSION cl_khr_fp16 : enable" * self.dialect.has_half
        quick = _NATIVE if self.dialect.capability else _PORTABLE
        return "\n".join([pragma, quick, _HALVES, f"{head}({', '.join(arguments)}) {{", *self.lines, "}"])

    def declare_memories(self) -> list[str]:
        arguments, written = [], self.function.written
        images = {image.slot: is_written for image, is_written in self.function.images.items()}
        for slot in range(self.function.buffers):
            if slot in images:
                arguments.append(f"{'__write_only' if images[slot] else '__read_only'} image2d_t image{slot}")
                continue
            space = "__global" if ir.Argument(slot) in written else "const __global"
            arguments += [f"{space} uchar *restrict start{slot}", f"ulong offset{slot}"]
            self.memories[ir.Argument(slot)] = space, self.value(f"{space} uchar *", f"start{slot} + offset{slot}")
        for number, memory in enumerate(self.function.shared):
            self.lines.append(f"__local uint4 shared{number}[{-(-memory.nbytes // 16)}];")
            self.memories[memory] = "__local", f"shared{number}"
        return arguments

    def block(self, block: ir.Block) -> None:
        for op in block:
            if isinstance(op, ir.Result):
                self.values[op] = self.result(op)
            else:
                self.statement(op)

    def result(self, op: ir.Result) -> Lanes:
        dtype, count = op.type.dtype, op.type.lanes
        match op:
            case ir.Constant():
                return words.unpack([_literal(op.value, dtype)] * count, dtype, count)
            case ir.Parameter():
                return [Lane(f"parameter{op.number}")]
            case ir.Identifier():
                return [Lane(self.value("int", _BUILTINS[op.builtin]))]
            case ir.Compute(primitive=Primitive.CONVERT, arguments=(x,)):
                return self.convert(self.values[x], x.type.dtype, dtype)
            case ir.Compute():
                return self.compute(op)
            case ir.Shuffle():
                return [self.values[value][lane] for value, lane in op.sources]
            case ir.Load():
                return self.load(op)
            case ir.ReadTexel():
                texel = self.value("float4", f"read_imagef(image{op.image.slot}, nearest, {self.texel(op)})")
                return [Lane(f"{texel}.s{i}") for i in range(count)]
            case ir.Variable():
                return [Lane(self.value(_type(dtype), "0")) for _ in range(-(-count // words.per_word(dtype)))]
            case ir.Read():
                return words.unpack(
                    [self.value(_type(dtype), x.register) for x in self.values[op.variable]], dtype, count
                )
            case ir.Recast():
                return self.values[op.value]
            case ir.LoadFragment() | ir.MultiplyFragments():
                return words.unpack(self.on_matrix_unit(op), dtype, count)
        raise NotImplementedError(op)

    def statement(self, op: ir.Op) -> None:
        match op:
            case ir.Store():
                with self.scope(f"if ({self.scalar(op.mask)})" if op.mask else ""):
                    self.store(op)
            case ir.WriteTexel():
                colour = ", ".join(self.registers(op.value))
                self.lines.append(f"write_imagef(image{op.image.slot}, {self.texel(op)}, (float4)({colour}));")
            case ir.Assign():
                cells = zip(self.values[op.variable], self.registers(op.value), strict=True)
                self.lines += [f"{cell.register} = {x};" for cell, x in cells]
            case ir.Loop():
                i = f"v{next(self.numbers)}"
                self.values[op.counter] = [Lane(i)]
                with self.scope(f"#pragma unroll 1\nfor (int {i} = 0; {i} < {self.scalar(op.count)}; {i}++)"):
                    self.block(op.body)
            case ir.Branch():
                for head, block in zip((f"if ({self.scalar(op.condition)})", "else"), op.blocks, strict=True):
                    with self.scope(head):
                        self.block(block)
            case ir.Barrier():
                self.lines.append("barrier(CLK_LOCAL_MEM_FENCE);")
            case ir.Prefetch():
                pass
            case _:
                raise NotImplementedError(op)

    # Text

    def value(self, type: str, expression: str) -> str:
        self.lines.append(f"{type} {(name := f'v{next(self.numbers)}')} = {expression};")
        return name

    @contextmanager
    def scope(self, head: str) -> Iterator[None]:
        self.lines.append(f"{head} {{")
        yield
        self.lines.append("}")

    def assembly(self, assembly: ptx.Assembly, inputs: Sequence[object], reads_memory: bool = False) -> list[str]:
        outputs = [self.value("float" if letter == "f" else "uint", "0") for letter in assembly.outputs]
        written = ", ".join(f'"={letter}"({x})' for letter, x in zip(assembly.outputs, outputs, strict=True))
        read = ", ".join(f'"{letter}"({x})' for letter, x in zip(assembly.inputs, inputs, strict=True))
        text = re.sub(r"\$(?=\d)", "%", assembly.text.replace("%", "%%"))
        keyword, clobbers = "volatile" * ("sync" in text), ' : "memory"' * reads_memory
        self.lines.append(f'asm {keyword}("{text}" : {written} : {read}{clobbers});')
        return outputs

    def scalar(self, op: ir.Result) -> str:
        return self.values[op][0].register

    def registers(self, op: ir.Result) -> list[str]:
        return self.pack(self.values[op], op.type.dtype)

    # Arithmetic

    def compute(self, op: ir.Compute) -> Lanes:
        dtype, operand = op.type.dtype, op.arguments[0].type.dtype
        if op.primitive is Primitive.BITCAST and DType.F32 not in (dtype, operand):
            return self.values[op.arguments[0]]
        if op.primitive is Primitive.BITCAST:
            form = f"as_{_type(dtype)}({{}})"
        elif dtype is DType.F16:
            form = "as_uint(fma(as_half2({}), as_half2({}), as_half2({})))"
        else:
            form = (_EXPRESSIONS | _BY_TYPE.get(operand, {}))[op.primitive]
        rows = zip(*map(self.registers, op.arguments), strict=True)
        return words.unpack([self.value(_type(dtype), form.format(*row)) for row in rows], dtype, op.type.lanes)

    def convert(self, lanes: Lanes, source: DType, target: DType) -> Lanes:
        if source is DType.F16:
            return [Lane(self.from_half(*lane)) for lane in lanes]
        if target is DType.F16:
            return words.unpack([self.to_halves(*pair) for pair in words.pairs(lanes)], target, len(lanes))
        if source is not source.widened:
            return [Lane(self.extract(lane, source)) for lane in lanes]
        via = "".join(f"({_type(dtype).removeprefix('u' * dtype.is_signed)})" for dtype in (target, source))
        return [Lane(self.value(_type(target), via + lane.register)) for lane in lanes]

    def from_half(self, word: str, place: int) -> str:
        if self.dialect.capability:
            return self.assembly(_FROM_HALF[place], [word])[0]
        return self.value(
            "float", f"as_half2({word}).s{place}" if self.dialect.has_half else f"from_half({word}, {place})"
        )

    def to_halves(self, a: str, b: str) -> str:
        if self.dialect.capability:
            return self.assembly(_TO_HALVES, [a, b])[0]
        native = f"as_uint(convert_half2_rte((float2)({a}, {b})))"
        return self.value("uint", native if self.dialect.has_half else f"to_halves({a}, {b})")

    def extract(self, lane: Lane[str], dtype: DType) -> str:
        narrow = _UNITS[dtype.size].removeprefix("u" * dtype.is_signed)
        return self.value("uint", f"({narrow})({lane.register} >> {8 * dtype.size * lane.place})")

    def pack(self, lanes: Sequence[Lane[str]], dtype: DType) -> list[str]:
        def merge(group: Sequence[Lane[str]]) -> str:
            parts = [self.extract(lane, DType.U8 if dtype.size == 1 else DType.U16) for lane in group]
            return self.value("uint", " | ".join(f"{part} << {8 * dtype.size * i}" for i, part in enumerate(parts)))

        return words.pack(lanes, dtype, merge)

    def on_matrix_unit(self, op: ir.LoadFragment | ir.MultiplyFragments) -> list[str]:
        unit, capability = self.function.matrix_unit, self.dialect.capability
        assert unit and capability and op.type.role
        if isinstance(op, ir.MultiplyFragments):
            inputs = [word for x in (op.a, op.b, op.sums) for word in self.registers(x)]
            return self.assembly(ptx.multiply_fragments(unit, capability), inputs)
        size, (base,) = op.address.dtype.size, self.assembly(_TO_ADDRESS, [self.pointer(op.address)])
        return self.assembly(
            ptx.load_fragment(unit, op.type.role, op.pitch * size), [base, op.address.offset * size], True
        )

    # Memory

    def texel(self, op: ir.ReadTexel | ir.WriteTexel) -> str:
        return f"(int2)({self.scalar(op.x)}, {self.scalar(op.y)})"

    def pointer(self, address: ir.Address) -> str:
        """To element `base`."""
        space, name = self.memories[address.memory]
        return f"({space} {_UNITS[address.dtype.size]} *){name} + {self.scalar(address.base)}"

    def places(self, address: ir.Address, lanes: int) -> Iterator[tuple[str, str, slice]]:
        """The pieces of an access as (type, lvalue, lanes)."""
        width, (space, _) = words.access_bytes(address, lanes), self.memories[address.memory]
        for offset, part in words.pieces(address, lanes, width):
            element = f"{self.pointer(address)} + {offset // address.dtype.size}"
            yield _UNITS[width] if width > 4 else "uint", f"*({space} {_UNITS[width]} *)({element})", part

    def load(self, op: ir.Load) -> Lanes:
        dtype, lanes = op.type.dtype, list[Lane[str]]()
        for type, place, part in self.places(op.address, op.type.lanes):
            piece = self.value(type, f"{self.scalar(op.mask)} ? {place} : ({type})0" if op.mask else place)
            registers = [piece] if type == "uint" else [f"{piece}.s{i}" for i in range(int(type[-1]))]
            if dtype is DType.F32:
                registers = [f"as_float({word})" for word in registers]
            elif words.is_long(dtype):
                registers = [
                    f"upsample({high}, {low})" for low, high in zip(registers[::2], registers[1::2], strict=True)
                ]
            lanes += words.unpack(registers, dtype, part.stop - part.start)
        return lanes

    def store(self, op: ir.Store) -> None:
        for type, place, part in self.places(op.address, op.value.type.lanes):
            registers = self.pack(self.values[op.value][part], op.address.dtype)
            view = "as_uint2" if words.is_long(op.address.dtype) else "as_uint"
            self.lines.append(f"{place} = ({type})({', '.join(f'{view}({x})' for x in registers)});")


def _type(dtype: DType) -> str:
    return {DType.BOOL: "bool", DType.INDEX: "int", DType.F32: "float"}.get(
        dtype, "ulong" if words.is_long(dtype) else "uint"
    )


def _literal(number: float, dtype: DType) -> str:
    if dtype in (DType.BOOL, DType.INDEX):
        return f"({int(number)})"
    bits = f"{words.repeated(number, dtype):#x}u{'l' * words.is_long(dtype)}"
    return f"as_float({bits})" if dtype is DType.F32 else bits
