"""The Vulkan back end."""

from convolt.backends.device import Device, DeviceInfo


def list_devices() -> list[DeviceInfo]:
    try:
        from convolt.backends.vulkan.adapter import adapters
    except OSError:  # importing the bindings opens the loader, which comes with a driver
        return []
    return [adapter.info for adapter in adapters()]


def open_device(info: DeviceInfo, threads: int | None) -> Device:
    from convolt.backends.vulkan.adapter import adapters
    from convolt.backends.vulkan.device import VulkanDevice

    return VulkanDevice(next(adapter for adapter in adapters() if adapter.info == info))
