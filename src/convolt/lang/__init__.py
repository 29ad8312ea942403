"""The kernel language: Python functions that do arithmetic on symbolic values, traced into the form in `ir`."""

from convolt.lang.buffer import Buffer, lane_count, lanes
from convolt.lang.kernel import Kernel, parameter, parameter_values
from convolt.lang.matrix import FragmentLayout, MatrixUnit, Role
from convolt.lang.value import Value, Variable, concatenate, dot, fma, select, shuffle

__all__ = [
    "Buffer",
    "FragmentLayout",
    "Kernel",
    "MatrixUnit",
    "Role",
    "Value",
    "Variable",
    "concatenate",
    "dot",
    "fma",
    "lane_count",
    "lanes",
    "parameter",
    "parameter_values",
    "select",
    "shuffle",
]
