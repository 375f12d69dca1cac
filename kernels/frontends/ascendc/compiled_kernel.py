"""A compiled kernel with its arguments: everything that a run needs except a chip and inputs."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Self

import attrs

from cubesim.kernels.frontends.ascendc.arguments import Tensor, Workspace, collect_tensors
from cubesim.kernels.frontends.ascendc.core_types import CoreRatio
from cubesim.kernels.frontends.ascendc.protocol import MAX_GM_TENSORS, Launch
from cubesim.kernels.frontends.ascendc.translation_unit import TranslationUnit
from cubesim.platforms.platform import Platform
from cubesim.platforms.support.errors import LimitError, ProblemError
from cubesim.simulator.machine import NO_TENSOR, get_tensor_id
from cubesim.simulator.program.memory_plan import MemoryPlan

MAX_BLOCK_COUNT = 65535
# The calls with which a block waits for other blocks, which must therefore be running.
_CROSS_BLOCK_CALLS = {"SyncAll", "CrossCoreWaitFlag", "IBWait", "WaitPreBlock", "GroupBarrier"}
_MIN_REGION_SHIFT = 32  # so that a UB address of 32 bits stays in its region


@attrs.frozen(kw_only=True, slots=False)
class CompiledKernel:
    """The code and arguments of a launch.

    Attributes:
        cube_unit: The code of the cube cores, if any.
        vector_unit: The code of the vector cores, if any.
        ratio: The cores of each block.
        block_count: The number of blocks.
        arguments: The entry's normalized arguments.
        auto_sync: Whether to insert the vendor compiler's synchronization.
        timeout: The CPU seconds that the kernel's scalar code may take on the host.
        max_concurrent_blocks: The number of blocks after which further ones wait for a core.
    """

    cube_unit: TranslationUnit | None
    vector_unit: TranslationUnit | None
    ratio: CoreRatio
    block_count: int
    arguments: tuple[object, ...]
    auto_sync: bool
    timeout: int
    max_concurrent_blocks: int = MAX_BLOCK_COUNT

    @property
    def concurrent_block_count(self) -> int:
        return min(self.block_count, self.max_concurrent_blocks)

    @property
    def core_counts(self) -> tuple[int, int]:
        """The numbers of cube cores and of vector cores."""
        count = self.concurrent_block_count
        return count * self.ratio.cube_cores, count * self.ratio.vector_cores

    def fit_to_platform(self, platform: Platform) -> Self:
        """Return this launch with at most as many concurrent blocks as `platform` has cores for."""
        core_counts = zip((platform.cube_cores, platform.vector_cores), self.ratio, strict=True)
        limit = min(available // required for available, required in core_counts if required)
        if not 0 < limit < self.concurrent_block_count:
            return self
        prefix = f"block_count must be at most {limit} on {platform.label}, got {self.block_count}"
        if self.ratio.core_type == "mix":
            raise ProblemError(f"{prefix}: cubesim runs all blocks of a mixed kernel at once")
        if calls := _CROSS_BLOCK_CALLS & self.units[0].identifier_counts.keys():
            raise ProblemError(f"{prefix}: {min(calls)} needs all blocks to run at once")
        return attrs.evolve(self, max_concurrent_blocks=limit)

    def list_block_indices(self, launch: Launch) -> range:
        """Return the blocks that the core of `launch` runs, in order."""
        return range(launch.block_index, self.block_count, self.concurrent_block_count)

    @cached_property
    def units(self) -> list[TranslationUnit]:
        """The code of each core."""
        pairs = zip((self.cube_unit, self.vector_unit), self.core_counts, strict=True)
        return [unit for unit, count in pairs if unit for _ in range(count)]

    @cached_property
    def tensors(self) -> list[Tensor]:
        """The user's tensors."""
        return collect_tensors(self.arguments)

    def list_gm_buffers(self, platform: Platform) -> list[Tensor | int]:
        """Return, by buffer index, a tensor or the index of an argument that may be a constant."""
        buffers: list[Tensor | int] = [*self.tensors]
        for index, argument in enumerate(self.arguments):
            buffers += [index] if isinstance(argument, dict | bytes | tuple) else []
        if any("GetSysWorkSpacePtr" in unit.identifier_counts for unit in self.units):
            buffers.append(
                Workspace("__system_workspace", platform.library_workspace_bytes, "uint8")
            )
        if len(buffers) > MAX_GM_TENSORS:
            raise LimitError(f"a kernel takes at most {MAX_GM_TENSORS} tensors and structs")
        return buffers

    def list_launches(self, buffers: Sequence[Tensor | int]) -> list[Launch]:
        """Return the constants of each core's first block."""
        sizes = [buffer.size_bytes for buffer in buffers if isinstance(buffer, Tensor)]
        region_shift = max(_MIN_REGION_SHIFT, (4 * max(sizes, default=0)).bit_length())
        blocks = [
            (block, self.block_count, sub_block, count)
            for count in self.ratio
            for block in range(self.concurrent_block_count)
            for sub_block in range(count)
        ]
        return [
            Launch(core, *block, *self.core_counts, region_shift, len(buffers), len(buffers) - 1)
            for core, block in enumerate(blocks)
        ]

    def make_gm_plan(
        self, platform: Platform, constants: Mapping[int, bytes], hf32_ties_away: bool | None
    ) -> tuple[MemoryPlan, list[int]]:
        """Return a plan that has the GM tensors, and the tensor id of each GM buffer index."""
        uses_hf32 = hf32_ties_away is not None
        plan = MemoryPlan(platform, *self.core_counts, uses_hf32, bool(hf32_ties_away))
        plan.has_persistent_buffers = True
        addresses = []
        for index, buffer in enumerate(self.list_gm_buffers(platform)):
            if isinstance(buffer, Tensor):
                description = (buffer.name, buffer.dtype, math.prod(buffer.shape), buffer.role)
                addresses.append(plan.declare_gm_tensor(*description, padded=True))
            elif constants.get(index):
                addresses.append(plan.declare_constant(f"arguments[{buffer}]", constants[index]))
            else:
                addresses.append(NO_TENSOR)
        return plan, list(map(get_tensor_id, addresses))
