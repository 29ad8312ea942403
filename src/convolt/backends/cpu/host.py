"""The processor that Convolt runs on."""

import platform
from functools import cache

import llvmlite.binding as llvm
import psutil

from convolt.backends.device import DeviceInfo, Processor
from convolt.cores import usable_cores

#: The first of these features that the processor has decides its vector registers.
_VECTORS = {
    "avx512f": Processor(lanes=16, registers=32),
    "avx": Processor(lanes=8, registers=16),
    "sse2": Processor(lanes=4, registers=16),
}
_NEON = Processor(lanes=4, registers=32)


@cache
def features() -> dict[str, bool]:
    try:
        return dict(llvm.get_host_cpu_features())
    except RuntimeError:  # LLVM cannot list them on every system; the processor's name then implies them
        return {}


def processor() -> Processor:
    return next((vectors for feature, vectors in _VECTORS.items() if features().get(feature)), _NEON)


@cache
def describe_host() -> DeviceInfo:
    return DeviceInfo(
        id="cpu",
        name=f"{platform.machine()} {llvm.get_host_cpu_name()}",
        kind="cpu",
        driver="LLVM " + ".".join(map(str, llvm.llvm_version_info)),
        memory=psutil.virtual_memory().total,
        features=(f"{usable_cores()} cores", f"{32 * processor().lanes}-bit vectors"),
    )
