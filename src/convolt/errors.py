"""The errors that Convolt raises. Each message is one line: the thing, the cause and the way out."""

#: For a failure that a driver reports. After some, such as a lost device, it refuses all work from this process.
DEVICE_ADVICE = "restart the program, or choose another device"


class Error(Exception):
    """The base of every error that Convolt raises on purpose."""


class ModelError(Error):
    """A model is missing or malformed, or uses something that Convolt does not support."""


class InputError(Error):
    """An array, a picture or an option does not suit the call that it was given to."""


class DeviceError(Error):
    """A device is missing, has failed, or is too small for the job."""


class PrecisionError(Error):
    """A result on a device was spoilt by an overflow of fp16. The model has gone over to fp32, so call it again."""


class PrecisionWarning(RuntimeWarning):
    """A model has overflowed fp16, and has gone over to fp32."""
