"""Kernels to LLVM IR, as text. A back end subclasses `Emitter` to say how its machine does what the IR cannot."""

from __future__ import annotations

import itertools
import struct
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from convolt.lang import ir
from convolt.lang.ir import Primitive
from convolt.scalar.dtypes import DType

_ON_FLOATS = {
    Primitive.ADD: "fadd",
    Primitive.SUBTRACT: "fsub",
    Primitive.MULTIPLY: "fmul",
    Primitive.DIVIDE: "fdiv",
    Primitive.NEGATE: "fneg",
    Primitive.LESS: "fcmp olt",
    Primitive.LESS_EQUAL: "fcmp ole",
    Primitive.EQUAL: "fcmp oeq",
    Primitive.NOT_EQUAL: "fcmp une",
}
_ON_INTEGERS = {
    Primitive.ADD: "add",
    Primitive.SUBTRACT: "sub",
    Primitive.MULTIPLY: "mul",
    Primitive.DIVIDE: "udiv",
    Primitive.REMAINDER: "urem",
    Primitive.SHIFT_LEFT: "shl",
    Primitive.SHIFT_RIGHT: "lshr",
    Primitive.AND: "and",
    Primitive.OR: "or",
    Primitive.XOR: "xor",
    Primitive.LESS: "icmp ult",
    Primitive.LESS_EQUAL: "icmp ule",
    Primitive.EQUAL: "icmp eq",
    Primitive.NOT_EQUAL: "icmp ne",
}
_ON_SIGNED = _ON_INTEGERS | {
    Primitive.SHIFT_RIGHT: "ashr",
    Primitive.LESS: "icmp slt",
    Primitive.LESS_EQUAL: "icmp sle",
}
_INTRINSICS = {
    Primitive.FMA: "llvm.fmuladd",
    Primitive.ABSOLUTE: "llvm.fabs",
    Primitive.FMAX: "llvm.maxnum",
    Primitive.SQRT: "llvm.sqrt",
    Primitive.FLOOR: "llvm.floor",
    Primitive.ROUND: "llvm.rint",
}
_METADATA = '!1 = !{!"llvm.loop.unroll.disable"}'


class Emitter(ABC):
    """Values are text: a name or a literal. Variables are stack slots, which `parse` turns into registers."""

    index_bits: int

    def __init__(self, function: ir.Function) -> None:
        self.function = function
        self.values: dict[ir.Op, str] = {}
        self.globals: dict[str, None] = {}
        self._slots: list[str] = []
        self._lines: list[str] = []
        self._numbers = itertools.count(2)
        self._block = "entry"

    @abstractmethod
    def signature(self) -> str:
        """The function's head: `define ... @kernel(...)`."""

    @abstractmethod
    def memory(self, memory: ir.Memory) -> str:
        """A pointer to its start, with its type: `ptr %p`."""

    @abstractmethod
    def alignment(self, address: ir.Address) -> int:
        """The bytes to which an access may assume that it is aligned."""

    def module(self) -> str:
        self.block(self.function.body)
        body = "\n".join(["entry:", *self._slots, *self._lines, "ret void"])
        return "\n".join([*self.globals, f"{self.signature()} {{\n{body}\n}}", _METADATA])

    def block(self, block: Sequence[ir.Op]) -> None:
        for op in block:
            if isinstance(op, ir.Result):
                self.values[op] = self.result(op)
            else:
                self.statement(op)

    def result(self, op: ir.Result) -> str:
        match op:
            case ir.Constant():
                return self.constant(op.type, op.value)
            case ir.Compute(primitive=Primitive.CONVERT, arguments=(x,)):
                return self.convert(x, op.type)
            case ir.Compute():
                return self.compute(op)
            case ir.Shuffle():
                return self.shuffle(op)
            case ir.Load():
                return self.load(op)
            case ir.Variable():
                self._slots.append(f"{(slot := self.name())} = alloca {self.type(op.type)}")
                return slot
            case ir.Read():
                return self.value(f"load {self.type(op.type)}, ptr {self.values[op.variable]}")
            case ir.Recast():
                return self.values[op.value]
        raise NotImplementedError(op)

    def statement(self, op: ir.Op) -> None:
        match op:
            case ir.Store():
                with self.only_if(op.mask):
                    self.store(op)
            case ir.Assign():
                self.line(f"store {self.typed(op.value)}, ptr {self.values[op.variable]}")
            case ir.Loop():
                self.loop(op)
            case ir.Branch():
                with self.only_if(op.condition, op.otherwise):
                    self.block(op.then)
            case _:
                raise NotImplementedError(op)

    # Text

    def name(self) -> str:
        return f"%v{next(self._numbers)}"

    def line(self, text: str) -> None:
        self._lines.append(text)

    def value(self, text: str) -> str:
        self.line(f"{(name := self.name())} = {text}")
        return name

    def call(self, returns: str, function: str, *arguments: str) -> str:
        """Call an intrinsic, with typed arguments. LLVM declares it, and works out the overload, by itself."""
        text = f"call {returns} @{function}({', '.join(arguments)})"
        if returns != "void":
            return self.value(text)
        self.line(text)
        return ""

    def bits(self, dtype: DType) -> int:
        return {DType.BOOL: 1, DType.INDEX: self.index_bits}.get(dtype, 8 * dtype.size)

    def type(self, type: ir.Type) -> str:
        scalar = {DType.F16: "half", DType.F32: "float"}.get(type.dtype, f"i{self.bits(type.dtype)}")
        return f"<{type.lanes} x {scalar}>" if type.lanes > 1 else scalar

    def typed(self, op: ir.Result) -> str:
        return f"{self.type(op.type)} {self.values[op]}"

    # Arithmetic

    def constant(self, type: ir.Type, number: float) -> str:
        text = f"0x{struct.pack('>d', number).hex()}" if type.dtype.is_float else str(int(number))
        return f"splat ({self.type(ir.Type(type.dtype))} {text})" if type.lanes > 1 else text

    def compute(self, op: ir.Compute) -> str:
        first, result = op.arguments[0], self.type(op.type)
        dtype = first.type.dtype
        if op.primitive in _INTRINSICS:
            return self.call(result, _INTRINSICS[op.primitive], *map(self.typed, op.arguments))
        if op.primitive is Primitive.SELECT:
            return self.value(f"select {', '.join(map(self.typed, op.arguments))}")
        if op.primitive is Primitive.BITCAST:
            return self.value(f"bitcast {self.typed(first)} to {result}")
        if op.primitive is Primitive.NEGATE and not dtype.is_float:
            return self.value(f"sub {result} zeroinitializer, {self.values[first]}")
        instruction = (_ON_FLOATS if dtype.is_float else _ON_SIGNED if dtype.is_signed else _ON_INTEGERS)[op.primitive]
        return self.value(f"{instruction} {self.type(first.type)} {', '.join(self.values[x] for x in op.arguments)}")

    def convert(self, x: ir.Result, type: ir.Type) -> str:
        source, target = x.type.dtype, type.dtype
        grows = self.bits(target) > self.bits(source)
        if source.is_float and target.is_float:
            instruction = "fpext" if grows else "fptrunc"
        elif source.is_float:
            instruction = "fptosi" if target.is_signed else "fptoui"
        elif target.is_float:
            instruction = "sitofp" if source.is_signed else "uitofp"
        elif grows:
            instruction = "sext" if source.is_signed else "zext"
        else:
            instruction = "trunc" if self.bits(target) < self.bits(source) else "bitcast"
        return self.value(f"{instruction} {self.typed(x)} to {self.type(type)}")

    def shuffle(self, op: ir.Shuffle) -> str:
        """Each source in turn is spread to its places, and blended over those before it."""
        count, result = op.type.lanes, ""
        if count == 1:
            return self.value(f"extractelement {self.typed(op.sources[0][0])}, i32 {op.sources[0][1]}")
        sources = dict.fromkeys(value for value, _ in op.sources)
        if len(sources) > 1 and all(source.type.lanes == 1 for source in sources):
            for lane, (source, _) in enumerate(op.sources):
                result = self.value(
                    f"insertelement {self.type(op.type)} {result or 'poison'}, {self.typed(source)}, i32 {lane}"
                )
            return result
        for source in sources:
            vector, text = f"<{source.type.lanes} x {self.type(ir.Type(op.type.dtype))}>", self.values[source]
            if source.type.lanes == 1:
                text = self.value(f"insertelement {vector} poison, {self.typed(source)}, i32 0")
            spread = self.permute(vector, text, "poison", [i if x is source else "poison" for x, i in op.sources])
            blend = [count * (x is source) + lane for lane, (x, _) in enumerate(op.sources)]
            result = self.permute(self.type(op.type), result, spread, blend) if result else spread
        return result

    def permute(self, type: str, a: str, b: str, picks: Sequence[object]) -> str:
        mask = ", ".join(f"i32 {pick}" for pick in picks)
        return self.value(f"shufflevector {type} {a}, {type} {b}, <{len(picks)} x i32> <{mask}>")

    # Memory

    def pointer(self, address: ir.Address) -> str:
        start, element = self.memory(address.memory), self.type(ir.Type(address.dtype))
        kind = start.rpartition(" ")[0]
        pointer = f"{kind} " + self.value(f"getelementptr {element}, {start}, {self.typed(address.base)}")
        if address.offset:
            pointer = f"{kind} " + self.value(f"getelementptr {element}, {pointer}, i64 {address.offset}")
        return pointer

    def load(self, op: ir.Load) -> str:
        type, before = self.type(op.type), self._block
        with self.only_if(op.mask):
            pointer, aligned = self.pointer(op.address), self.alignment(op.address)
            loaded = self.value(f"load {type}, {pointer}, align {aligned}{self.load_hint(op.address.memory)}")
            inside = self._block
        return self.value(f"phi {type} [{loaded}, %{inside}], [zeroinitializer, %{before}]") if op.mask else loaded

    def load_hint(self, memory: ir.Memory) -> str:
        return ""

    def store(self, op: ir.Store) -> None:
        self.line(f"store {self.typed(op.value)}, {self.pointer(op.address)}, align {self.alignment(op.address)}")

    # Control

    @contextmanager
    def only_if(self, condition: ir.Result | None, otherwise: Sequence[ir.Op] = ()) -> Iterator[None]:
        if condition is None:
            yield
            return
        then, other, end = self._labels(3)
        self.line(f"br {self.typed(condition)}, label %{then}, label %{other if otherwise else end}")
        self._start(then)
        yield
        self.line(f"br label %{end}")
        if otherwise:
            self._start(other)
            self.block(otherwise)
            self.line(f"br label %{end}")
        self._start(end)

    def loop(self, op: ir.Loop) -> None:
        """Tested at the bottom, which saves a jump in each iteration."""
        (body, latch, end), following = self._labels(3), self.name()
        index, count, before = self.type(ir.INDEX), self.values[op.count], self._block
        self.line(f"br i1 {self.value(f'icmp sgt {index} {count}, 0')}, label %{body}, label %{end}")
        self._start(body)
        counter = self.values[op.counter] = self.value(f"phi {index} [0, %{before}], [{following}, %{latch}]")
        self.block(op.body)
        self.line(f"br label %{latch}")
        self._start(latch)
        self.line(f"{following} = add nuw nsw {index} {counter}, 1")
        self.globals[f"!{(tag := next(self._numbers))} = distinct !{{!{tag}, !1}}"] = None
        goes_on = self.value(f"icmp slt {index} {following}, {count}")
        self.line(f"br i1 {goes_on}, label %{body}, label %{end}, !llvm.loop !{tag}")
        self._start(end)

    def _labels(self, count: int) -> list[str]:
        return [f"b{next(self._numbers)}" for _ in range(count)]

    def _start(self, label: str) -> None:
        self.line(f"{label}:")
        self._block = label


def parse(text: str, machine: Any) -> Any:
    """An llvmlite module that is ready for `machine`'s code generator.

    Tracing has already shared and hoisted what it could, so LLVM's full optimiser would only cost time.
    """
    import llvmlite.binding as llvm

    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module
