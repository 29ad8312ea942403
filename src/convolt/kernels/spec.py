"""The description of one kernel, from which it is traced and by which it is cached."""

import re
from abc import ABC, abstractmethod

from convolt.lang import Kernel, MatrixUnit, ir
from convolt.scalar.index import Shape


class KernelSpec(ABC):
    """Subclasses are frozen dataclasses. Their open sizes are launch parameters, so equal layers share a kernel."""

    @property
    @abstractmethod
    def grid(self) -> Shape:
        """The workgroups to launch."""

    @abstractmethod
    def run(self, k: Kernel) -> None:
        """The kernel."""

    @property
    def threads(self) -> int:
        return 1

    @property
    def matrix_unit(self) -> MatrixUnit | None:
        return None

    @property
    def name(self) -> str:
        return re.sub(r"(?<!^)(?=[A-Z])", "_", type(self).__name__).lower()

    def trace(self, parameters: int, is_on_cpu: bool = False) -> ir.Function:
        k = Kernel(self.threads, parameters, self.matrix_unit, is_on_cpu)
        self.run(k)
        return k.finish(self.name)
