"""Kernels that were measured to beat the rules' own choice, each for one layer at one size."""

import hashlib
from dataclasses import dataclass, replace

from convolt.compiler.rules import Arithmetic, Choice
from convolt.kernels.conv.matmul_problem import MatMulProblem
from convolt.kernels.spec import KernelSpec
from convolt.lang import parameter
from convolt.scalar.index import equal, product


@dataclass(frozen=True)
class Winner:
    task: str
    parameters: tuple[int, ...]
    kernel: KernelSpec

    @property
    def choice(self) -> Choice:
        return Choice(self.kernel, product(equal(parameter(i), size) for i, size in enumerate(self.parameters)))


def task_of(kernel: KernelSpec, arithmetic: Arithmetic | None) -> str:
    """A name that all kernels share which compute the same from the same buffers, whatever their tiles."""
    problems = getattr(kernel, "problems", None) or [getattr(kernel, "problem", kernel)]
    plain = [replace(each, width=1) if isinstance(each, MatMulProblem) else each for each in problems]
    return hashlib.sha256(repr((plain, getattr(kernel, "weights", None), arithmetic)).encode()).hexdigest()
