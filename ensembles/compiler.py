"""Numba's compiler, less the work that a kernel does not need.

Numba optimises every function and turns it into machine code, and then does both again in each of its callers. Here a
function is only tidied, and the rest is done once, in the kernel that Python calls.
"""

from types import SimpleNamespace
from typing import Any

from numba.core import typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

_IDLE_PASSES = {
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    untyped_passes.RewriteDynamicRaises,
    untyped_passes.MakeFunctionToJitFunction,
    untyped_passes.InlineInlinables,
    untyped_passes.FindLiterallyCalls,
    untyped_passes.LiteralUnroll,
    untyped_passes.LiteralPropagationSubPipelinePass,
    typed_passes.NopythonRewrites,
}
"""Kernels hold no `with`, `raise`, closure, comprehension or array expression, and name a record's fields by dots."""
_COUNTING_PASSES = {typed_passes.IRLegalization, typed_passes.AnnotateTypes}
"""The first releases each variable after its last use, which only matters to reference counts. The second needs it."""


class _Outer(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                passes, builder = self._codegen._function_pass_manager(opt=1)
                passes.run(function, builder)

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _Inner(_Outer):
    """Code that is only ever linked into other code, and so has no address of its own."""

    codegen = SimpleNamespace(set_env=lambda *_: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class KernelCompiler(Compiler):
    def define_pipelines(self) -> Any:
        library = _Inner if self.state.flags.no_cpython_wrapper else _Outer
        self.state.library = library(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        self.state.library.enable_object_caching()
        (pipeline,) = super().define_pipelines()
        idle = _IDLE_PASSES if self.state.flags.nrt else _IDLE_PASSES | _COUNTING_PASSES
        pipeline.passes = [step for step in pipeline.passes if step[0] not in idle]
        pipeline.finalize()
        return [pipeline]
