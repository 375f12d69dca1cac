"""The plans of a kernel's convolution objects, made from the tiling structs that Init receives."""

from typing import NamedTuple

import numpy as np

from cubesim.kernels.conv.fprop_dgrad import plan as dgrad_plan
from cubesim.kernels.conv.wgrad import plan as wgrad_plan
from cubesim.kernels.frontends.ascendc.call_builder import ConvolutionPlans
from cubesim.kernels.frontends.ascendc.protocol import ConvolutionReply, ConvolutionRequest
from cubesim.platforms.platform import Platform
from cubesim.platforms.support.errors import TilingError
from cubesim.simulator.jit.dispatch import WORD_BYTES
from cubesim.simulator.jit.records import concatenate_records, pack_record
from cubesim.simulator.machine import DTYPE_NAMES, L1
from cubesim.simulator.program.memory_plan import CUBE_CORE, MemoryPlan, TensorRole
from cubesim.tiling.cann import structs
from cubesim.tiling.conv.problem import Conv3dBackpropFilter, Convolution
from cubesim.tiling.conv.tiling import Conv3dBackpropFilterTiling, FpropDgradTiling
lazy from cubesim.tiling.cann.constraints import validate_tiling
lazy from cubesim.tiling.cann.importing import from_struct


class _BufferPlan(MemoryPlan):
    """The on-chip part of one object's plan. Its addresses and flag ids start from 0."""

    def declare_gm_tensor(
        self, name: str, dtype: str, elements: int, role: TensorRole, padded: bool = False
    ) -> int:
        return 0  # each call supplies the address


class _Configuration(NamedTuple):
    problem: Convolution
    tiling: FpropDgradTiling | Conv3dBackpropFilterTiling

    def make_plan(self, buffers: _BufferPlan) -> dgrad_plan.FpropDgradPlan | wgrad_plan.WgradPlan:
        problem, tiling = self
        if isinstance(tiling, FpropDgradTiling):
            tasks = dgrad_plan.make_task_grid(problem, tiling)
            return dgrad_plan.make_plan(buffers, problem, tiling, tasks, 1)
        assert isinstance(problem, Conv3dBackpropFilter)
        wgrad_tasks = wgrad_plan.make_task_grid(problem, tiling)
        return wgrad_plan.make_plan(buffers, problem, tiling, wgrad_tasks, 1)


class ConvolutionTable:
    """The distinct tilings that a kernel's convolution objects have been initialized with."""

    def __init__(self) -> None:
        self._replies: dict[bytes, bytes] = {}
        self._configurations: tuple[list[_Configuration], ...] = [], []  # dgrad, wgrad

    def handle_request(self, data: bytes, platform: Platform) -> bytes:
        """Answer a ConvolutionRequest and its struct. Raises TilingError or ProblemError."""
        if data not in self._replies:
            word_count = len(ConvolutionRequest._fields)
            request = ConvolutionRequest(*np.frombuffer(data, np.int64, word_count).tolist())
            struct = _make_tiling_data(request, data[word_count * WORD_BYTES :])
            problem, tiling = from_struct(struct, dtype=DTYPE_NAMES[request.dtype])
            validate_tiling(problem, tiling, platform)
            if problem.groups > 1:
                raise TilingError(f"a convolution object needs group=1, got {problem.groups}")
            self._replies[data] = self._add_configuration(_Configuration(problem, tiling), platform)
        return self._replies[data]

    def _add_configuration(self, configuration: _Configuration, platform: Platform) -> bytes:
        """Return a ConvolutionReply, and then (source, target, id) of each initially set flag."""
        buffers = _BufferPlan(platform, cube_cores=1)
        plan = configuration.make_plan(buffers)
        configurations, group_tiles = self._configurations[0], (1, 1)
        if isinstance(plan, wgrad_plan.WgradPlan):
            configurations = self._configurations[1]
            group_tiles = plan.m.group_tiles, plan.n.group_tiles
        flags = [flag[:3] for flag in buffers.get_prologue_flags(CUBE_CORE)]
        reply = ConvolutionReply(
            len(configurations), buffers.end_bytes[L1], *group_tiles, len(flags)
        )
        configurations.append(configuration)
        return np.append(reply, flags).astype(np.int64).tobytes()

    def declare_buffers(self, memory_plan: MemoryPlan) -> ConvolutionPlans:
        """Declare the objects' queues in `memory_plan`, and return their plans."""

        def pack_plan(configuration: _Configuration) -> bytes:
            buffers = _BufferPlan(memory_plan.platform, cube_cores=1)
            buffers.tensors, buffers.names = memory_plan.tensors, memory_plan.names
            buffers.queues, buffers.storage_bytes = memory_plan.queues, memory_plan.storage_bytes
            plan = configuration.make_plan(buffers)
            memory_plan.end_bytes[:] = map(
                max, memory_plan.end_bytes, buffers.end_bytes, strict=True
            )
            return pack_record(plan).tobytes()

        first_tensor_id = len(memory_plan.tensors)
        dgrads, wgrads = (list(map(pack_plan, items)) for items in self._configurations)
        if core_tensor_ids := memory_plan.core_tensor_ids:
            for core in range(memory_plan.core_pairing.cube_cores):
                core_tensor_ids[core] += tuple(range(first_tensor_id, len(memory_plan.tensors)))
        return ConvolutionPlans(
            concatenate_records(dgrads, dgrad_plan.FpropDgradPlan),
            concatenate_records(wgrads, wgrad_plan.WgradPlan),
        )


def _make_tiling_data(request: ConvolutionRequest, data: bytes) -> structs.Struct:
    if not request.is_wgrad:
        return structs.Conv3DBackpropInputTilingData.from_bytes(data)
    # Init receives only the inner struct. The other fields repeat some of its values.
    tiling = structs.TConv3DBpFilterTiling.from_bytes(data)
    block = {
        "singleCoreM": tiling.singleCoreCout,
        "singleCoreN": tiling.singleCoreCin * tiling.hk * tiling.wk,
        "singleCoreK": tiling.singleCoreHo * tiling.wo,
    }
    return structs.Conv3DBackpropFilterTilingData.from_dict(
        {"dwTiling": tiling, "basicBlockTiling": block}
    )
