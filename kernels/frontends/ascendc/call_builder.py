"""The builder that call records emit to."""

from typing import NamedTuple

from cubesim.kernels.conv.fprop_dgrad.plan import FpropDgradPlan
from cubesim.kernels.conv.wgrad.plan import WgradPlan
from cubesim.simulator.jit.records import Array, Span, bind_span
from cubesim.simulator.program.builder import Builder


class CallBuilder(Builder):
    """A builder that also has the plans of the kernel's convolution objects."""

    dgrad_plans: Span[FpropDgradPlan]
    wgrad_plans: Span[WgradPlan]


class ConvolutionPlans(NamedTuple):
    """The records that a CallBuilder points to."""

    dgrad_plans: Array
    wgrad_plans: Array

    def bind_copy(self, builder: Array) -> ConvolutionPlans:
        """Give `builder` its own copy, since calls modify a plan. The caller keeps it alive."""
        copy = ConvolutionPlans(*(plans.copy() for plans in self))
        for name, plans in copy._asdict().items():
            bind_span(builder[name], plans)
        return copy
