"""A shader's view of the outside: its buffers, shared memory, push constants and built-in numbers.

SPIR-V cannot cast pointers. A buffer is therefore declared once for each width in which it is accessed, always as
unsigned words, and a shared array is declared in the narrowest width that any access to it has.
"""

from functools import cached_property

from convolt.backends import words
from convolt.backends.vulkan import spirv
from convolt.backends.vulkan.spirv import BuiltIn, Capability, Decoration, Id, Op, Storage
from convolt.lang import ir
from convolt.scalar.dtypes import DType

_BUILTINS = {
    ir.Builtin.THREAD: BuiltIn.LocalInvocationIndex,
    ir.Builtin.SUBGROUP: BuiltIn.SubgroupId,
    ir.Builtin.SUBGROUP_THREAD: BuiltIn.SubgroupLocalInvocationId,
}


class Interface:
    """Buffer `slot` is binding `slot` of set 0. The push constants are the workgroup count, then the parameters."""

    def __init__(self, module: spirv.Module, function: ir.Function) -> None:
        self._module, self._function = module, function
        self._arrays: dict[tuple[ir.Memory, int], Id] = {}
        self._images: dict[ir.Image, Id] = {}
        self._inputs: dict[BuiltIn, Id] = {}
        self._written = function.written
        self._read: set[ir.Memory] = set()
        self._narrowest: dict[ir.Memory, int] = {}
        for op in ir.walk(function.body):
            if isinstance(op, ir.Load | ir.Store):
                lanes = op.type.lanes if isinstance(op, ir.Load) else op.value.type.lanes
                width = words.access_bytes(op.address, lanes)
                self._narrowest[op.address.memory] = min(width, self._narrowest.get(op.address.memory, width))
            if isinstance(op, ir.Load):
                self._read.add(op.address.memory)

    def workgroup(self) -> Id:
        """A dispatch folds its workgroups into rows, since an axis may be limited to 65,535. The last row overhangs."""
        m = self._module
        x, y, _ = self._input(BuiltIn.WorkgroupId, 3)
        return m.value(Op.IAdd, m.uint, x, m.value(Op.IMul, m.uint, y, self._input(BuiltIn.NumWorkgroups, 3)[0]))

    def workgroup_count(self) -> Id:
        return self.parameter(-1)

    def parameter(self, number: int) -> Id:
        m = self._module
        type = m.pointer(Storage.PushConstant, m.uint)
        return m.value(Op.Load, m.uint, m.value(Op.AccessChain, type, self._push_constants, m.integer(number + 1)))

    def identifier(self, builtin: ir.Builtin) -> Id:
        if builtin is ir.Builtin.WORKGROUP:
            return self.workgroup()
        if builtin is not ir.Builtin.THREAD:
            self._module.capabilities.add(Capability.GroupNonUniform)
        return self._input(_BUILTINS[builtin], 1)[0]

    def access_bytes(self, address: ir.Address, lanes: int) -> int:
        if isinstance(address.memory, ir.Shared):
            assert self._narrowest[address.memory] >= 4, "shared memory is accessed in whole words"
            return self._narrowest[address.memory]
        return words.access_bytes(address, lanes)

    def load(self, address: ir.Address, base: Id, offset: int, width: int) -> Id:
        """`width` bytes, `offset` bytes past element `base`, as a word or a vector of words."""
        m = self._module
        x = m.value(Op.Load, self._element(width), self.pointer(address, base, offset, width), *self._flags(address))
        return m.value(Op.UConvert, m.uint, x) if width < 4 else x

    def store(self, address: ir.Address, base: Id, offset: int, width: int, x: Id) -> None:
        m = self._module
        x = m.value(Op.UConvert, self._element(width), x) if width < 4 else x
        m.statement(Op.Store, self.pointer(address, base, offset, width), x, *self._flags(address))

    def pointer(self, address: ir.Address, base: Id, offset: int, width: int) -> Id:
        m, memory = self._module, address.memory
        if shift := (width // address.dtype.size).bit_length() - 1:
            base = m.value(Op.ShiftRightArithmetic, m.uint, base, m.integer(shift))
        index = m.value(Op.IAdd, m.uint, base, m.integer(offset // width)) if offset else base
        if (memory, width) not in self._arrays:
            self._arrays[memory, width] = self._declare(memory, width)
        storage, path = (
            (Storage.Workgroup, []) if isinstance(memory, ir.Shared) else (Storage.StorageBuffer, [m.integer(0)])
        )
        return m.value(
            Op.AccessChain, m.pointer(storage, self._element(width)), self._arrays[memory, width], *path, index
        )

    def image(self, image: ir.Image, is_written: bool) -> Id:
        """Reads go through the texture cache, as a sampled image."""
        m, format = self._module, spirv.RGBA16F if image.dtype is DType.F16 else spirv.RGBA32F
        use = (spirv.STORAGE_IMAGE, format) if is_written else (spirv.SAMPLED, spirv.UNKNOWN_FORMAT)
        type = m.type(Op.TypeImage, m.float, spirv.DIM_2D, 0, 0, 0, *use)
        if image not in self._images:
            self._images[image] = self._bind(m.variable(Storage.UniformConstant, type), image.slot)
        return m.value(Op.Load, type, self._images[image])

    def _bind(self, variable: Id, slot: int) -> Id:
        self._module.decorate(variable, Decoration.DescriptorSet, 0)
        self._module.decorate(variable, Decoration.Binding, slot)
        return variable

    def _flags(self, address: ir.Address) -> list[int]:
        is_shared = isinstance(address.memory, ir.Shared)
        return [spirv.NON_PRIVATE_POINTER] * (is_shared and Capability.VulkanMemoryModel in self._module.capabilities)

    def _element(self, width: int) -> Id:
        m = self._module
        if width >= 4:
            return m.vector(m.uint, width // 4)
        m.capabilities.add(Capability.StorageBuffer8BitAccess if width == 1 else Capability.StorageBuffer16BitAccess)
        return m.type(Op.TypeInt, 8 * width, 0)

    def _declare(self, memory: ir.Memory, width: int) -> Id:
        m = self._module
        if isinstance(memory, ir.Shared):
            length = m.integer(-(-memory.nbytes // width))
            return m.variable(Storage.Workgroup, m.type(Op.TypeArray, self._element(width), length))
        array = m.new_type(Op.TypeRuntimeArray, self._element(width))
        m.decorate(array, Decoration.ArrayStride, width)
        variable = self._bind(m.variable(Storage.StorageBuffer, self._block([array])), memory.slot)
        if memory not in self._written:
            m.decorate(variable, Decoration.NonWritable)
        elif memory in self._read:
            m.decorate(variable, Decoration.Aliased)
        return variable

    def _block(self, members: list[Id]) -> Id:
        m = self._module
        block = m.new_type(Op.TypeStruct, *members)
        m.decorate(block, Decoration.Block)
        for member in range(len(members)):
            m.decorate(block, Decoration.Offset, 4 * member, member=member)
        return block

    @cached_property
    def _push_constants(self) -> Id:
        members = [self._module.uint] * (1 + self._function.parameters)
        return self._module.variable(Storage.PushConstant, self._block(members))

    def _input(self, builtin: BuiltIn, count: int) -> list[Id]:
        m = self._module
        if builtin not in self._inputs:
            self._inputs[builtin] = m.variable(Storage.Input, m.vector(m.uint, count))
            m.decorate(self._inputs[builtin], Decoration.BuiltIn, builtin)
        return m.decompose(m.uint, m.value(Op.Load, m.vector(m.uint, count), self._inputs[builtin]), count)
