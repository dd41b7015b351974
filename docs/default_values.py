"""Has the API reference show a default's value, where the source names a constant."""

import inspect
import pkgutil
from typing import Any

import griffe


class DefaultValues(griffe.Extension):
    def on_function_instance(self, *, func: griffe.Function, **_: Any) -> None:
        named = [each for each in func.parameters if isinstance(each.default, griffe.ExprName | griffe.ExprAttribute)]
        if named and func.name == "__init__" and ".rllib." not in func.path:
            real = inspect.signature(pkgutil.resolve_name(func.path)).parameters
            for each in named:
                each.default = repr(real[each.name].default)
