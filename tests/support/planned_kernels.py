"""A kernel that is declared directly on a MemoryPlan, as a front end does."""

import attrs

from cubesim.kernels.frontends.source import KernelSource
from cubesim.kernels.operator import make_row_major_operand
from cubesim.simulator.program.batches import RecordedProgram
from cubesim.simulator.program.memory_plan import MemoryPlan


@attrs.frozen(eq=False)
class PlannedKernel(KernelSource):
    """`declare(plan, **addresses)` returns the body. `tensors` maps a name to (role, elements)."""

    declare: object
    tensors: dict
    dtype: str = "float32"
    cube_cores: int = 0
    vector_cores: int = 1
    name: str = "planned"
    useful_macs: None = None

    def build_program(self, platform):
        plan = MemoryPlan(platform, self.cube_cores, self.vector_cores)
        addresses = {
            name: plan.declare_gm_tensor(name, self.dtype, elements, role, padded=True)
            for name, (role, elements) in self.tensors.items()
        }
        return RecordedProgram.record(plan, self.declare(plan, **addresses))

    def get_operands(self, role):
        return {
            name: make_row_major_operand((elements,), self.dtype)
            for name, (tensor_role, elements) in self.tensors.items()
            if tensor_role in (role, "inout")
        }

    def get_peak_mac_rate(self, platform):
        return 0
