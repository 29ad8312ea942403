"""Compute pipelines. A binary is the SPIR-V together with the driver's pipeline cache for that one shader."""

from __future__ import annotations

import io
import struct
from dataclasses import dataclass, replace

import vulkan as vk

from convolt.backends.device import Executable
from convolt.backends.vulkan.api import Handle, destroy_with, reporting, strings
from convolt.lang import ir

#: The most that every device allows.
PUSH_CONSTANT_BYTES = 128

_REQUIRE_FULL_SUBGROUPS = 0x2  # a stage flag that the bindings lack
_HEADER = struct.Struct("<3I")


@dataclass(frozen=True)
class Binary:
    descriptors: bytes  # the type of each binding
    subgroup_size: int  # 0 leaves it to the driver
    spirv: bytes
    cache: bytes = b""

    def to_bytes(self) -> bytes:
        header = _HEADER.pack(len(self.descriptors), self.subgroup_size, len(self.spirv))
        return header + self.descriptors + self.spirv + self.cache

    @staticmethod
    def from_bytes(data: bytes) -> Binary:
        stream = io.BytesIO(data)
        bindings, subgroup_size, length = _HEADER.unpack(stream.read(_HEADER.size))
        return Binary(stream.read(bindings), subgroup_size, stream.read(length), stream.read())


def descriptor_types(function: ir.Function) -> bytes:
    types = [vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER] * function.buffers
    for image, is_written in function.images.items():
        types[image.slot] = vk.VK_DESCRIPTOR_TYPE_STORAGE_IMAGE if is_written else vk.VK_DESCRIPTOR_TYPE_SAMPLED_IMAGE
    return bytes(types)


class Pipeline(Executable):
    def __init__(self, device: Handle, binary: Binary) -> None:
        self._device, self._binary = device, binary
        self.descriptors = binary.descriptors
        with reporting("compiling a kernel"):
            self._create_layouts()
            seed = vk.VkPipelineCacheCreateInfo()
            if binary.cache:
                seed.initialDataSize, seed.pInitialData = len(binary.cache), vk.ffi.from_buffer(binary.cache)
            self._cache = destroy_with(
                self, vk.vkDestroyPipelineCache, device, vk.vkCreatePipelineCache(device, seed, None)
            )
            self.handle = destroy_with(self, vk.vkDestroyPipeline, device, self._create())

    def cached(self) -> Binary:
        """Its binary, from which the driver can make it again without compiling."""
        size = vk.ffi.new("size_t*")
        vk.lib.vkGetPipelineCacheData(self._device, self._cache, size, vk.ffi.NULL)
        data = vk.ffi.new("char[]", size[0])
        status = vk.lib.vkGetPipelineCacheData(self._device, self._cache, size, data)
        return replace(self._binary, cache=bytes(vk.ffi.buffer(data, size[0])) if status == vk.VK_SUCCESS else b"")

    def _create_layouts(self) -> None:
        device, stage = self._device, vk.VK_SHADER_STAGE_COMPUTE_BIT
        bindings = [vk.VkDescriptorSetLayoutBinding(slot, kind, 1, stage) for slot, kind in enumerate(self.descriptors)]
        self.set_layout = vk.vkCreateDescriptorSetLayout(
            device, vk.VkDescriptorSetLayoutCreateInfo(pBindings=bindings), None
        )
        destroy_with(self, vk.vkDestroyDescriptorSetLayout, device, self.set_layout)
        constants = vk.VkPushConstantRange(stage, 0, PUSH_CONSTANT_BYTES)
        request = vk.VkPipelineLayoutCreateInfo(pSetLayouts=[self.set_layout], pPushConstantRanges=[constants])
        self.layout = destroy_with(
            self, vk.vkDestroyPipelineLayout, device, vk.vkCreatePipelineLayout(device, request, None)
        )

    def _create(self) -> Handle:
        device, spirv, (name,) = self._device, self._binary.spirv, strings(["main"])
        shader = vk.vkCreateShaderModule(device, vk.VkShaderModuleCreateInfo(codeSize=len(spirv), pCode=spirv), None)
        stage = vk.VkPipelineShaderStageCreateInfo(stage=vk.VK_SHADER_STAGE_COMPUTE_BIT, module=shader, pName=name)
        pinned = vk.VkPipelineShaderStageRequiredSubgroupSizeCreateInfo(requiredSubgroupSize=self._binary.subgroup_size)
        if self._binary.subgroup_size:
            stage.pNext = vk.ffi.addressof(pinned)
            stage.flags = _REQUIRE_FULL_SUBGROUPS
        try:
            request = vk.VkComputePipelineCreateInfo(stage=stage, layout=self.layout)
            return vk.vkCreateComputePipelines(device, self._cache, 1, [request], None)[0]
        finally:
            vk.vkDestroyShaderModule(device, shader, None)
