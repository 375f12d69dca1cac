"""The mapping from problem types to operators."""

from typing import Any

from cubesim.kernels.conv.operators import DgradOperator, FpropOperator, WgradOperator
from cubesim.kernels.elementwise.operators import ELEMENTWISE_OPERATORS
from cubesim.kernels.elementwise.unary_operators import UNARY_OPERATORS
from cubesim.kernels.matmul.operator import MatmulOperator
from cubesim.kernels.operator import Operator
from cubesim.kernels.softmax.operator import SoftmaxOperator
from cubesim.tiling.base import AnyProblem
from cubesim.tiling.conv.problem import Conv3d, Conv3dBackpropFilter, Conv3dBackpropInput
from cubesim.tiling.matmul.problem import Matmul
from cubesim.tiling.softmax.problem import Softmax

# The value's type parameters depend on the key, which a dict annotation cannot express.
OPERATORS: dict[type[AnyProblem], Operator[Any, Any]] = {
    Conv3d: FpropOperator(),
    Conv3dBackpropInput: DgradOperator(),
    Conv3dBackpropFilter: WgradOperator(),
    Matmul: MatmulOperator(),
}
OPERATORS.update(ELEMENTWISE_OPERATORS.items())
OPERATORS.update(UNARY_OPERATORS.items())
OPERATORS[Softmax] = SoftmaxOperator()
