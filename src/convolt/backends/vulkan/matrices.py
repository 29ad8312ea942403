"""Finds out which elements of a cooperative matrix each thread holds.

Vulkan leaves that to the driver. Kernels need it to load weights straight into fragments, and to store sums through
any epilogue without a detour through shared memory. So a small kernel multiplies matrices whose elements name their
own places, and reports what each thread got. The same runs check the product.
"""

import numpy as np

from convolt.backends.device import Device, Dispatch, Executable, Span
from convolt.lang import FragmentLayout, Kernel, MatrixUnit, Role, ir, lanes
from convolt.scalar.dtypes import Array, DType


def discover_matrix_unit(device: Device, shape: tuple[int, int, int], threads: int) -> MatrixUnit | None:
    """None if its layouts are not of a form that `FragmentLayout` describes, or if it multiplies wrongly."""
    m, n, k = shape
    if min(m * k, n * k, m * n) < 2 * threads:
        return None
    named_a, named_b = np.arange(m * k).reshape(m, k), np.arange(n * k).reshape(n, k)
    rows, columns = np.zeros((m, k)), np.zeros((n, k))  # their product is `row * n + column`
    rows[:, 0], rows[:, 1], columns[:, 0], columns[:, 1] = np.arange(m), 1, n, np.arange(n)

    # A thread holds at least its share of a matrix, and holds more if what it has shown so far leaves elements out:
    # RDNA3 keeps a whole factor in every 16 threads.
    for copies in (1, 2, 4):
        layouts = _any_layout(m, k, threads, copies), _any_layout(n, k, threads, copies), _any_layout(m, n, threads, 1)
        guess = MatrixUnit(m, n, k, *layouts)
        probe = device.load(device.compile(_probe(guess)))
        a, b, product = _run(device, probe, guess, named_a, named_b)
        if len(np.unique(a)) == m * k and len(np.unique(b)) == n * k:
            break
    *_, sums = _run(device, probe, guess, rows, columns)

    found = [FragmentLayout.fit(np.stack(np.divmod(names, width), -1)) for names, width in ((a, k), (b, k), (sums, n))]
    fitting = [each for each, role in zip(found, Role, strict=True) if each and each.covers(*guess.shape(role))]
    if len(fitting) < len(Role) or not np.allclose(product, (named_a @ named_b.T).ravel()[sums], rtol=1e-5):
        return None
    return MatrixUnit(m, n, k, fitting[0], fitting[1], fitting[2])


def _probe(unit: MatrixUnit) -> ir.Function:
    """Writes each thread's elements of `a`, `b` and `a @ b.T`. The factors are rebuilt from those that it writes."""
    k = Kernel(unit.threads, matrix_unit=unit)
    held = []
    for slot, role in enumerate((Role.A, Role.B)):
        size = unit.shape(role)[0] * unit.k
        matrix, shared = k.buffer(slot, DType.F16), k.shared(DType.F16, size)
        for turn in k.loop(-(-size // (8 * unit.threads))):
            first = 8 * (turn * unit.threads + k.thread)
            shared.store(first + lanes(8), matrix.load(first + lanes(8), first < size), first < size)
        k.barrier()
        held.append(k.load_fragment(role, shared, 0, unit.k).recast(None))
    held.append(k.multiply_fragments(held[0].recast(Role.A), held[1].recast(Role.B), k.zero_sums()).recast(None))
    for slot, elements in enumerate(held, start=2):
        k.buffer(slot, DType.I32)[k.thread * len(elements) + lanes(len(elements))] = elements
    return k.finish("probe")


def _run(device: Device, probe: Executable, unit: MatrixUnit, a: Array, b: Array) -> list[Array]:
    memories = [device.upload(factor.astype(np.float16)) for factor in (a, b)]
    memories += [device.allocate(4 * unit.threads * unit.layout(role).elements) for role in Role]
    spans = tuple(Span(slot, 0, memory.nbytes) for slot, memory in enumerate(memories))
    device.record([Dispatch(probe, spans, (), 1)]).launch(memories)
    return [device.download(memory).view(np.int32).reshape(unit.threads, -1) for memory in memories[2:]]


def _any_layout(rows: int, columns: int, threads: int, copies: int) -> FragmentLayout:
    """A stand-in that gives each thread the right number of elements."""
    steps = [(0, 0)] * (copies.bit_length() - 1) + FragmentLayout.moves(rows, columns)
    return FragmentLayout(tuple(steps[: threads.bit_length() - 1]), tuple(steps[threads.bit_length() - 1 :]))
