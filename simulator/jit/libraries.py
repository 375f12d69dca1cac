"""LLVM modules: IR for each jitable function, and machine code for each entry point."""

from llvmlite import binding
from llvmlite.binding.newpassmanagers import NewPassManager
from numba.core import codegen


class IrLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """The IR of one function. Its callees are linked only once, into the entry point."""

    _shared_module: binding.ModuleRef

    def _optimize_functions(self, module: binding.ModuleRef) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        self._finalized = True

    def _get_module_for_linking(self) -> binding.ModuleRef:
        """Link the callees, for a caller that Numba's default pipeline compiles."""
        if self._shared_module is None:
            self._shared_module = self._final_module.clone()
            _link_callees(self._shared_module, self)
            for function in self._shared_module.functions:
                if not function.is_declaration and _is_exported(function):
                    function.linkage = "linkonce_odr"
        return self._shared_module


class EntryPointLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """An entry point and private copies of all of its callees, optimized together."""

    def __init__(self, name: str) -> None:
        # An execution engine frees machine code only all at once, so each library has its own.
        super().__init__(codegen.JITCPUCodegen(name), name)
        self.enable_object_caching()

    def serialize_using_object_code(self) -> tuple[str, str, tuple[bytes, bytes]]:
        """Store names in place of the IR, which is slow to load. Jitted code cannot link them."""
        functions = self.get_defined_functions()
        names = (function.name for function in functions if _is_exported(function))
        stub = binding.parse_assembly("".join(f'@"{name}" = global i8 0\n' for name in names))
        return self.name, "object", (self._get_compiled_object(), stub.as_bitcode())

    def _optimize_functions(self, module: binding.ModuleRef) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        module = self._final_module
        exported_names = {
            function.name for function in self.get_defined_functions() if _is_exported(function)
        }
        _link_callees(module, self)
        for function in self.get_defined_functions():
            if function.name not in exported_names:
                function.linkage = "internal"
        manager, builder = self._codegen._module_pass_manager()
        manager.run(module, builder)
        # llvmlite never frees a pass manager, because its base classes are in the wrong order.
        NewPassManager._dispose(manager)
        manager.detach()
        self._finalize_final_module()


def _is_exported(function: binding.ValueRef) -> bool:
    return bool(function.linkage == binding.Linkage.external)


def _link_callees(module: binding.ModuleRef, library: codegen.CodeLibrary) -> None:
    """Link into `module` each library that `library` calls, directly or not."""
    for callee in reversed(_list_callees(library, {})):
        is_ir = isinstance(callee, IrLibrary)
        source = callee._final_module if is_ir else callee._get_module_for_linking()
        module.link_in(source, preserve=True)


def _list_callees(
    library: codegen.CodeLibrary, callees: dict[codegen.CodeLibrary, None]
) -> dict[codegen.CodeLibrary, None]:
    """Add the transitive callees of `library` to the ordered set `callees`, in postorder."""
    for callee in library._linking_libraries:
        if callee not in callees:
            if isinstance(callee, IrLibrary):
                _list_callees(callee, callees)
            callees[callee] = None
    return callees
