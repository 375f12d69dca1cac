"""The operator of a problem. A custom kernel's run imports no built-in operator."""

from typing import Any

from cubesim.kernels.frontends.source import KernelSource, KernelSourceOperator
from cubesim.kernels.operator import Operator
from cubesim.platforms.support.errors import ProblemError
from cubesim.tiling.base import Problem
lazy from cubesim.kernels.built_in_operators import OPERATORS

# Not in OPERATORS, which lists the problem types that files and command-line options can name.
_SOURCE_OPERATOR: Operator[Any, Any] = KernelSourceOperator()


def get_operator[TilingT](problem: Problem[TilingT]) -> Operator[Problem[TilingT], TilingT]:
    """Return the operator for `problem`. Raises ProblemError if it is not a supported problem."""
    if isinstance(problem, KernelSource):
        return _SOURCE_OPERATOR
    if type(problem) not in OPERATORS:
        type_names = ", ".join(problem_type.__name__ for problem_type in OPERATORS)
        raise ProblemError(
            f"problem must be one of {type_names} or a Kernel, not {type(problem).__name__}"
        )
    return OPERATORS[type(problem)]
