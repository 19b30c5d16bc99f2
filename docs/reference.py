"""Prints the API reference, from signatures and docstrings. `make docs` writes it to api.md."""

import inspect
import re
from functools import cached_property

import popem
from popem import baselines, methods, models, plot, problems, sklearn, weights

MODULES = [popem, methods, models, weights, problems, sklearn, plot, baselines]


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(bare))


def markdown(docstring):
    """Sections of arguments and attributes become lists."""
    text = re.sub(r"^(Args|Attributes):$", "", inspect.cleandoc(docstring or ""), flags=re.M)
    text = re.sub(r"^    (\w+): ", r"- `\1`: ", text, flags=re.M)
    return re.sub(r"\n{3,}", "\n\n", text.replace("\n        ", "\n  "))


def members(kind):
    for name in sorted({name for base in kind.__mro__ for name in vars(base)}):
        member = inspect.getattr_static(kind, name)
        owner = next(base for base in kind.__mro__ if name in vars(base))
        if name.startswith("_") or not owner.__module__.startswith("popem"):
            continue
        summary = " ".join((inspect.getdoc(getattr(kind, name)) or "").split())
        if isinstance(member, property | cached_property):
            yield f"- `.{name}` {summary}".rstrip()
        elif inspect.isroutine(member):
            yield f"- `.{name}{signature(getattr(kind, name))}` {summary}".rstrip()


def reference():
    parts, seen = ["# API reference", "`make docs` builds this page from the docstrings."], set()
    for module in MODULES:
        parts += [f"## {module.__name__}", markdown(module.__doc__)]
        for name in module.__all__:
            value = getattr(module, name)
            if not callable(value) or value in seen or inspect.isabstract(value):
                continue
            seen.add(value)
            is_made_by_hand = name not in (
                "Result",
                "Optima",
                "Chains",
                "Stop",
                "ConvergenceWarning",
            )
            parts += [f"### {name}", f"`{name}{signature(value)}`" if is_made_by_hand else ""]
            parts += [
                markdown(value.__doc__),
                "\n".join(members(value)) if inspect.isclass(value) else "",
            ]
    return "\n\n".join(filter(None, parts))


if __name__ == "__main__":
    print(reference())
