"""For the Python reference: show a default's value, where the code names a constant."""

import griffe


class Defaults(griffe.Extension):
    def on_function(self, *, func, **_):
        for parameter in func.parameters:
            parameter.default = value_of(parameter.default, func.modules_collection)


def value_of(default, modules):
    if isinstance(default, griffe.ExprCall) and len(default.arguments) == 1:
        return value_of(default.arguments[0], modules)  # a number that is marked as not given
    if not isinstance(default, griffe.ExprName | griffe.ExprAttribute):
        return default
    try:
        constant = modules[default.canonical_path]
    except KeyError:  # another library's, or a field of an instance
        return default
    return value_of(constant.value, modules) if constant.is_attribute else default
