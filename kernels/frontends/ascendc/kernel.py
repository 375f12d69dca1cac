"""`AscendCKernel`: a compiled Ascend C kernel as a problem."""

from collections.abc import Mapping
from typing import Any, Self

import attrs

from cubesim.kernels.frontends.ascendc.compiled_kernel import CompiledKernel
from cubesim.kernels.frontends.ascendc.protocol import NPU_ARCH
from cubesim.kernels.frontends.ascendc.record_modes import record_program
from cubesim.kernels.frontends.source import DataDependentSource
from cubesim.kernels.operator import Operand, make_row_major_operand
from cubesim.platforms.platform import Platform
from cubesim.platforms.support.errors import ProblemError
from cubesim.simulator.jit.records import Array
from cubesim.simulator.program.batches import Program
from cubesim.simulator.program.memory_plan import TensorRole


@attrs.frozen(kw_only=True, eq=False)
class AscendCKernel(DataDependentSource):
    """A kernel from `load_kernel`, which can be passed wherever a problem is accepted.

    Attributes:
        name: The entry function.
        cube_cores: The number of cube cores that run it. They are numbered first.
        vector_cores: The number of vector cores that run it.
        useful_macs: The multiply-accumulate count that the result needs, for the roofline.
    """

    name: str | None
    cube_cores: int
    vector_cores: int
    useful_macs: int | None
    _compiled: CompiledKernel = attrs.field(eq=False, repr=False)
    _inputs: Mapping[str, Array] = attrs.field(eq=False, repr=False, factory=dict)

    def validate_platform(self, platform: Platform) -> None:
        """Raise ProblemError unless `platform` is an A2 or A3 chip."""
        if platform.npu_arch != NPU_ARCH:
            raise ProblemError(
                f"Ascend C kernels run only on A2 and A3 chips (NPU architecture {NPU_ARCH}), and "
                f"{platform.label} is not one; use a platform such as 'Ascend910B2', or write "
                "the kernel with cubesim.kernel"
            )

    def fit_to_platform(self, platform: Platform) -> Self:
        """Return this kernel on at most the cores of `platform`. Further blocks run in waves."""
        compiled = self._compiled.fit_to_platform(platform)
        cube_cores, vector_cores = compiled.core_counts
        return attrs.evolve(
            self, compiled=compiled, cube_cores=cube_cores, vector_cores=vector_cores
        )

    def bind_inputs(self, inputs: Mapping[str, Array]) -> Self:
        """Return this kernel with the packed inputs that its scalar reads use."""
        return attrs.evolve(self, inputs={**self._inputs, **inputs})

    def get_settings(self) -> dict[str, Any]:
        """Return the arguments with which `load_kernel` loads this kernel again."""
        compiled, operands = self._compiled, self.get_operands("input")
        options = compiled.units[0].options
        return {
            "path": options.path,
            "entry": options.entry,
            "block_count": compiled.block_count,
            "arguments": compiled.arguments,
            "core_type": compiled.ratio.core_type,
            "defines": dict(options.defines),
            "include_directories": list(options.include_directories),
            "tiling_header": options.tiling_header,
            "auto_sync": compiled.auto_sync,
            "inputs": {name: operands[name].unpack(data) for name, data in self._inputs.items()},
            "useful_macs": self.useful_macs,
            "timeout": compiled.timeout,
        }

    def build_program(self, platform: Platform) -> Program:
        """Run the kernel's scalar code in a child process, and return what it issues."""
        return record_program(self._compiled, platform, self._inputs)

    def get_operands(self, role: TensorRole) -> Mapping[str, Operand]:
        """Return the GM tensors that have `role`, by name. An inout is an input and an output."""
        return {
            tensor.name: make_row_major_operand(tensor.shape, tensor.dtype)
            for tensor in self._compiled.tensors
            if tensor.role == role or (tensor.role == "inout" and role != "workspace")
        }

    def get_peak_mac_rate(self, platform: Platform) -> float:
        """Return one cube core's highest MACs per cycle among the inputs' dtypes, or 0."""
        dtypes = {operand.dtype for operand in self.get_operands("input").values()}
        rates = (
            platform.cube_macs_per_cycle(dtype, True) for dtype in dtypes & {*platform.cube_dtypes}
        )
        return max(rates, default=0) if self.cube_cores else 0
