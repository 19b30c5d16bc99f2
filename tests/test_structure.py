"""The package as editors and contributors see it."""

import ast
import graphlib
import inspect
import re
import sys
from importlib.util import resolve_name
from pathlib import Path

import jedi
import popem
import pytest

PACKAGE = Path(popem.__file__).parent
CORE = Path(__file__).parents[1] / "rust" / "core" / "src"


@pytest.mark.parametrize("name", ["minimize", "maximize", "find_optima"])
def test_an_editor_completes_every_keyword(name):
    function = getattr(popem, name)
    parameters = inspect.signature(function).parameters.values()
    keywords = {f"{each.name}=" for each in parameters if each.kind is each.KEYWORD_ONLY}
    script = jedi.Script(
        f"import popem\npopem.{name}(f, space, ", environment=jedi.InterpreterEnvironment()
    )
    assert {"max_evals=", "workers="} < keywords <= {each.name for each in script.complete()}
    assert function.__qualname__ == function.__code__.co_name == name


def test_python_modules_import_no_cycle():
    """Imports inside functions, and those for type checkers, count too."""
    paths = {
        ".".join(("popem", *path.relative_to(PACKAGE).with_suffix("").parts)).removesuffix(
            ".__init__"
        ): path
        for path in PACKAGE.rglob("*.py")
    }
    graph = {module: set() for module in paths}
    for module, path in paths.items():
        package = module if path.name == "__init__.py" else module.rpartition(".")[0]
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                source = resolve_name("." * node.level + (node.module or ""), package)
                for name in (f"{source}.{alias.name}" for alias in node.names):
                    if name not in ("popem._core", "popem.__version__"):
                        graph[module].add(name if name in paths else source)
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) >= len(paths)


def test_the_folders_of_the_core_use_only_those_below_them():
    layers = [
        "numeric",
        "space",
        "evaluation",
        "models",
        "problems",
        "surrogates",
        "search",
        "run",
        "mcmc",
    ]
    for depth, layer in enumerate(layers):
        for path in (CORE / layer).rglob("*.rs"):
            assert not set(re.findall(r"crate::(\w+)", path.read_text())) & set(
                layers[depth + 1 :]
            ), path


def test_a_run_survives_a_stderr_that_is_no_terminal(monkeypatch):
    class Logger:
        def write(self, text):
            pytest.fail("something was printed")

    monkeypatch.setattr(sys, "stderr", Logger())
    monkeypatch.setattr("popem._progress._DELAY", 0)
    assert popem.maximize(sum, popem.Bits(3)).fun == 3


def test_annotations_that_only_type_checkers_can_resolve_do_no_harm():
    from scipy.optimize import minimize

    # From Python 3.14 on, annotations are evaluated only on demand, and need no quotes.
    annotation = "OptimizeResult" if sys.version_info >= (3, 14) else "'OptimizeResult'"
    scope = {"seen": []}
    exec(
        f"def callback(intermediate_result: {annotation}): seen.append(intermediate_result.fun)",
        scope,
    )
    minimize(
        abs, [1], method=popem.scipy_method, callback=scope["callback"], options={"maxfev": 40}
    )
    assert len(scope["seen"]) == 40
