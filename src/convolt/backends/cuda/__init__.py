"""The CUDA back end. It needs only the driver, which compiles the PTX that LLVM makes."""

from convolt.backends.device import Device, DeviceInfo


def list_devices() -> list[DeviceInfo]:
    from convolt.backends.cuda.adapter import adapters

    return [adapter.info for adapter in adapters()]


def open_device(info: DeviceInfo, threads: int | None) -> Device:
    from convolt.backends.cuda.adapter import adapters
    from convolt.backends.cuda.device import CudaDevice

    return CudaDevice(next(adapter for adapter in adapters() if adapter.info == info))
