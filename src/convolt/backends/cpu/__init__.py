"""The CPU back end."""

from convolt.backends.device import Device, DeviceInfo


def list_devices() -> list[DeviceInfo]:
    from convolt.backends.cpu.host import describe_host

    return [describe_host()]


def open_device(info: DeviceInfo, threads: int | None) -> Device:
    from convolt.backends.cpu.device import CpuDevice

    return CpuDevice(info, threads)
