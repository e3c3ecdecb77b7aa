"""For the Python reference: show a default's value, where the code names a constant."""

import griffe


class Defaults(griffe.Extension):
    def on_function(self, *, func, **_):
        for parameter in func.parameters:
            parameter.default = value_of(parameter.default, func.modules_collection)


def value_of(default, modules):
    if isinstance(default, griffe.ExprCall) and len(default.arguments) == 1:
        return value_of(default.arguments[0], modules)  # a number that is marked as not given
    named = isinstance(default, griffe.ExprName | griffe.ExprAttribute)
    if named and default.canonical_path.startswith("textkiln."):
        if (constant := modules[default.canonical_path]).is_attribute:
            return value_of(constant.value, modules)
    return default
