"""Conveniences over the `vulkan` bindings."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import vulkan as vk

from convolt import forks
from convolt.errors import DEVICE_ADVICE, DeviceError

#: A handle or a structure of the bindings, which have no types.
Handle: TypeAlias = Any


@contextmanager
def reporting(doing: str) -> Iterator[None]:
    """Turn Vulkan's error codes into `DeviceError`s."""
    try:
        yield
    except (vk.VkErrorOutOfDeviceMemory, vk.VkErrorOutOfHostMemory) as error:
        raise DeviceError(f"Vulkan ran out of memory {doing}; use a smaller input or another device") from error
    except (vk.VkError, vk.VkException) as error:
        raise DeviceError(f"Vulkan failed {doing} ({type(error).__name__}); {DEVICE_ADVICE}") from error


def chain(*structures: Handle) -> Handle:
    """Link structures by their `pNext` and give the first. The caller keeps them all alive."""
    for structure, following in itertools.pairwise(structures):
        structure.pNext = vk.ffi.addressof(following)
    return structures[0]


def strings(names: list[str]) -> list[Handle]:
    """C strings, for the caller to keep alive: the bindings free their own while a structure still points to them."""
    return [vk.ffi.new("char[]", name.encode()) for name in names]


def destroy_with(owner: object, destroy: Callable[..., None], device: Handle, handle: Handle) -> Handle:
    """Give `handle` the lifetime of `owner`. At exit the driver reclaims it."""
    forks.finalize(owner, destroy, device, handle, None)
    return handle
