"""The Numba type of a jitable function, which becomes machine code only inside its callers.

`numba.njit` optimizes every function and generates its machine code, then repeats both inside each
caller, and for each constant or omitted argument. With hundreds of small functions that doubles
the cold start. A jitable function is instead typed and lowered once per signature.
"""

import inspect
import itertools
import weakref
from collections.abc import Callable, Mapping, Sequence

import numba
from numba.core import compiler, types, typing
from numba.core.datamodel import models, register_default
from numba.core.registry import cpu_target

from cubesim.simulator.jit.libraries import IrLibrary
from cubesim.simulator.jit.pipeline import LeanCompiler

_SERIAL_NUMBERS = itertools.count()


def _get_parameter_type(argument: object) -> types.Type:
    """Return the parameter type for an argument's type, or for an omitted argument's default."""
    if isinstance(argument, types.IntEnumMember):
        return types.int64
    return types.unliteral(argument) if isinstance(argument, types.Type) else numba.typeof(argument)


class InlineFunctionType(types.Callable, types.Opaque):  # type: ignore[misc]
    def __init__(
        self,
        function: Callable[..., object],
        options: Mapping[str, object],
        pipeline: type[compiler.CompilerBase] = LeanCompiler,
    ) -> None:
        super().__init__(f"{function.__module__}.{function.__qualname__}@{next(_SERIAL_NUMBERS)}")
        # Numba's caches keep every type, so a strong reference would leak each user's kernel.
        self._function_reference = weakref.ref(function)
        self._options, self._pipeline = options, pipeline
        self._signatures: dict[tuple[types.Type, ...], typing.Signature] = {}

    @property
    def _function(self) -> Callable[..., object]:
        function = self._function_reference()
        assert function is not None
        return function

    def get_call_type(
        self,
        context: typing.Context,
        args: Sequence[types.Type],
        keywords: Mapping[str, types.Type],
    ) -> typing.Signature:
        parameters = inspect.signature(self._function)
        try:
            bound = parameters.bind(*args, **dict(keywords))
        except TypeError as error:
            raise numba.TypingError(f"{self._function.__name__}(): {error}") from None
        bound.apply_defaults()
        argument_types = tuple(map(_get_parameter_type, bound.args))
        if argument_types not in self._signatures:
            self._signatures[argument_types] = typing.signature(
                self._lower(argument_types), *argument_types
            ).replace(pysig=parameters)
        return self._signatures[argument_types]

    def _lower(self, argument_types: tuple[types.Type, ...]) -> types.Type:
        """Generate the IR for `argument_types`, and return the result type."""
        flags, target = compiler.Flags(), cpu_target.target_context
        cpu_target.options.parse_as_flags(flags, self._options)
        flags.no_compile = flags.no_cpython_wrapper = True
        library = IrLibrary(target.codegen(), self._function.__qualname__)
        pipeline = self._pipeline(
            cpu_target.typing_context, target, library, argument_types, None, flags, {}
        )
        lowered = pipeline.compile_extra(self._function)
        # Without the attribute LLVM often inlines the function, which adds seconds of compile time.
        if self._options.get("forceinline") is False:
            library.get_function(lowered.fndesc.mangled_name).add_function_attribute("noinline")
        # Numba keeps the descriptor until the function is freed, so it must not refer to that.
        descriptor, key = lowered.fndesc, (self.name, argument_types)
        descriptor.typemap = descriptor.calltypes = descriptor.global_dict = None
        target.insert_user_function(key, descriptor, [library])
        weakref.finalize(self._function, target._defns.pop, key, None).atexit = False
        return lowered.signature.return_type

    def get_impl_key(self, signature: typing.Signature) -> object:
        return self.name, signature.args

    def get_call_signatures(self) -> tuple[list[typing.Signature], bool]:
        return list(self._signatures.values()), True


register_default(InlineFunctionType)(models.OpaqueModel)
