"""Simulate an NPU kernel's latency, buffer occupancy and output values in one run."""

# The imports are lazy so that `cubesim --help` and the pytest plugin do not load Numba.
# A submodule must not be named like a function or class listed here, because it would shadow it.
lazy from cubesim import ascendc, blocks, dsp, kernel
lazy from cubesim.calibration.calibrating import calibrate
lazy from cubesim.calibration.comparison import compare_profile
lazy from cubesim.calibration.pipe_comparison import PipeComparison
lazy from cubesim.calibration.results import Calibration, ProfileComparison
lazy from cubesim.cases.case import Case
lazy from cubesim.cases.elementwise_layers import ElementwiseLayer
lazy from cubesim.cases.layers import Layer
lazy from cubesim.cases.reading import read_cases
lazy from cubesim.cases.saving import save_cases
lazy from cubesim.explain.explaining import explain_result
lazy from cubesim.explain.explanation import Explanation, Suggestion
lazy from cubesim.kernels.formats.conv_layouts import (
    from_fractal_z_3d,
    from_ndc1hwc0,
    to_fractal_z_3d,
    to_ndc1hwc0,
)
lazy from cubesim.kernels.formats.nz_layout import from_nz, to_nz
lazy from cubesim.networks.network import Network, capture_network, network_names, read_network
lazy from cubesim.networks.results import NetworkResult
lazy from cubesim.networks.timing import time_network
lazy from cubesim.platforms.loader import platform, platform_names, save_platform
lazy from cubesim.platforms.platform import Platform
lazy from cubesim.platforms.support.errors import (
    CubesimError,
    CubesimWarning,
    DeadlockError,
    FileFormatError,
    HazardError,
    KernelBodyError,
    LimitError,
    PlatformError,
    ProblemError,
    TilingError,
)
lazy from cubesim.regression.suites import check_suite
lazy from cubesim.reporting.html import html_report, write_report
lazy from cubesim.reporting.summary_plots import plot_front, plot_roofline, plot_stalls
lazy from cubesim.reporting.timeline_plots import plot_occupancy, plot_timeline
lazy from cubesim.reporting.trace import write_trace
lazy from cubesim.reporting.utilization import write_pipe_utilization
lazy from cubesim.runtime.result import Result
lazy from cubesim.runtime.simulation import default_tiling, estimate, launch, program, simulate
lazy from cubesim.sweeps.output import read_sweep
lazy from cubesim.sweeps.running import sweep
lazy from cubesim.tensors.comparison import Comparison, compare_values
lazy from cubesim.tensors.files import load_tensor, save_tensor
lazy from cubesim.tiling.base import Problem, Tiling
lazy from cubesim.tiling.conv.problem import Conv3d, Conv3dBackpropFilter, Conv3dBackpropInput
lazy from cubesim.tiling.conv.tiling import (
    Conv3dBackpropFilterTiling,
    Conv3dBackpropInputTiling,
    Conv3dTiling,
)
lazy from cubesim.tiling.elementwise.problem import (
    Add,
    Maximum,
    MaximumGrad,
    Minimum,
    MinimumGrad,
    Mul,
    Sub,
)
lazy from cubesim.tiling.elementwise.tiling import ElementwiseTiling
lazy from cubesim.tiling.elementwise.unary_problem import (
    Cast,
    Gelu,
    GeluGrad,
    Relu,
    ReluGrad,
    Silu,
    SiluGrad,
)
lazy from cubesim.tiling.matmul.problem import Matmul
lazy from cubesim.tiling.matmul.tiling import MatmulTiling
lazy from cubesim.tiling.softmax.problem import Softmax
lazy from cubesim.tiling.softmax.tiling import SoftmaxTiling
lazy from cubesim.tuner.kernel_result import IllegalPoint, KernelCandidate, KernelTuning
lazy from cubesim.tuner.kernel_search import tune_kernel
lazy from cubesim.tuner.result import Candidate, Tuning
lazy from cubesim.tuner.search import tune

__version__ = "0.1.0"

__all__ = [
    "Add",
    "Calibration",
    "Candidate",
    "Case",
    "Cast",
    "Comparison",
    "Conv3d",
    "Conv3dBackpropFilter",
    "Conv3dBackpropFilterTiling",
    "Conv3dBackpropInput",
    "Conv3dBackpropInputTiling",
    "Conv3dTiling",
    "CubesimError",
    "CubesimWarning",
    "DeadlockError",
    "ElementwiseLayer",
    "ElementwiseTiling",
    "Explanation",
    "FileFormatError",
    "Gelu",
    "GeluGrad",
    "HazardError",
    "IllegalPoint",
    "KernelBodyError",
    "KernelCandidate",
    "KernelTuning",
    "Layer",
    "LimitError",
    "Matmul",
    "MatmulTiling",
    "Maximum",
    "MaximumGrad",
    "Minimum",
    "MinimumGrad",
    "Mul",
    "Network",
    "NetworkResult",
    "PipeComparison",
    "Platform",
    "PlatformError",
    "Problem",
    "ProblemError",
    "ProfileComparison",
    "Relu",
    "ReluGrad",
    "Result",
    "Silu",
    "SiluGrad",
    "Softmax",
    "SoftmaxTiling",
    "Sub",
    "Suggestion",
    "Tiling",
    "TilingError",
    "Tuning",
    "ascendc",
    "blocks",
    "calibrate",
    "capture_network",
    "check_suite",
    "compare_profile",
    "compare_values",
    "default_tiling",
    "dsp",
    "estimate",
    "explain_result",
    "from_fractal_z_3d",
    "from_ndc1hwc0",
    "from_nz",
    "html_report",
    "kernel",
    "launch",
    "load_tensor",
    "network_names",
    "platform",
    "platform_names",
    "plot_front",
    "plot_occupancy",
    "plot_roofline",
    "plot_stalls",
    "plot_timeline",
    "program",
    "read_cases",
    "read_network",
    "read_sweep",
    "save_cases",
    "save_platform",
    "save_tensor",
    "simulate",
    "sweep",
    "time_network",
    "to_fractal_z_3d",
    "to_ndc1hwc0",
    "to_nz",
    "tune",
    "tune_kernel",
    "write_pipe_utilization",
    "write_report",
    "write_trace",
]
