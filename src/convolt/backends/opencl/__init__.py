"""The OpenCL back end, for version 1.2 and later."""

from convolt.backends.device import Device, DeviceInfo


def list_devices() -> list[DeviceInfo]:
    try:
        from convolt.backends.opencl.adapter import adapters
    except ImportError:  # on Windows, importing pyopencl opens the loader, which comes with a driver
        return []
    return [adapter.info for adapter in adapters()]


def open_device(info: DeviceInfo, threads: int | None) -> Device:
    from convolt.backends.opencl.adapter import adapters
    from convolt.backends.opencl.device import OpenClDevice

    return OpenClDevice(next(adapter for adapter in adapters() if adapter.info == info))
