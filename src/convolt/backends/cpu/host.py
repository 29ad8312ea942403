"""The processor that Convolt runs on."""

import os
import platform
from dataclasses import replace
from functools import cache

import llvmlite.binding as llvm
import psutil

from convolt.backends.device import DeviceInfo, Processor
from convolt.cores import usable_cores
from convolt.errors import DeviceError
from convolt.scalar.dtypes import DType

#: The first of these features that the processor has decides its vector registers.
_VECTORS = {
    "avx512f": Processor(lanes=16, registers=32),
    "avx": Processor(lanes=8, registers=16),
    "sse2": Processor(lanes=4, registers=16),
}
_NEON = Processor(lanes=4, registers=32)
#: By the type of the inputs and the lanes of the sums: the features that bring a dot product, and its intrinsic.
_DOTS = {
    (DType.I16, 16): {"avx512bw": "llvm.x86.avx512.pmaddw.d.512"},
    (DType.I16, 8): {"avx2": "llvm.x86.avx2.pmadd.wd"},
    (DType.I16, 4): {"sse2": "llvm.x86.sse2.pmadd.wd"},
    (DType.U8, 16): {"avx512vnni": "llvm.x86.avx512.vpdpbusd.512"},
    (DType.U8, 8): dict.fromkeys(["avxvnni", "avx512vnni"], "llvm.x86.avx512.vpdpbusd.256"),
    (DType.U8, 4): dict.fromkeys(["avxvnni", "avx512vnni"], "llvm.x86.avx512.vpdpbusd.128"),
    (DType.I8, 4): {"dotprod": "llvm.aarch64.neon.sdot"},
}
#: For each value of CONVOLT_CPU, how the names of the features that it rules out begin.
_CEILINGS = {
    "": (),
    "avx2": ("avx512", "avx10", "avxvnni", "amx", "evex"),
    "sse4": ("avx", "amx", "evex", "fma", "f16c", "vaes", "vpclmul", "xop", "sha512", "sm3", "sm4"),
}


@cache
def features() -> dict[str, bool]:
    """Those that kernels may use."""
    if (ceiling := os.environ.get("CONVOLT_CPU", "")) not in _CEILINGS:
        raise DeviceError(f'CONVOLT_CPU is "{ceiling}", which is not known ("avx2" and "sse4" are)')
    try:
        found = llvm.get_host_cpu_features()
    except RuntimeError:  # LLVM cannot list them on every system; the processor's name then implies them
        return {}
    return {name: is_present and not name.startswith(_CEILINGS[ceiling]) for name, is_present in found.items()}


def processor() -> Processor:
    vectors = next((vectors for feature, vectors in _VECTORS.items() if features().get(feature)), _NEON)
    dtypes = (dtype for dtype in (DType.U8, DType.I8) if dot_instruction(dtype, vectors.lanes))
    return replace(vectors, byte_inputs=next(dtypes, None))


def dot_instruction(inputs: DType, lanes: int) -> str | None:
    return next((name for feature, name in _DOTS.get((inputs, lanes), {}).items() if features().get(feature)), None)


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
