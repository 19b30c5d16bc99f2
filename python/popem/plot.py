"""Pictures of runs, models and chains. Each draws on `ax`, or on new axes, and returns it."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Ellipse, FancyArrowPatch
from matplotlib.ticker import MaxNLocator

from ._compare import Axis, Comparison, best_so_far
from ._result import Result
from .models import Gaussian, GaussianMixture
from .sampling import Chains

__all__ = ["components", "convergence", "dependencies", "probabilities", "traces"]


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def _model_of(source: Any, attribute: str) -> Any:
    model = source.model if isinstance(source, Result) else source
    if not hasattr(model, attribute):
        raise TypeError(f"this picture needs a model with {attribute}, not {model!r}")
    return model


def _escaped(label: Any) -> str:
    """Text that matplotlib will neither take for mathematics nor hide from a legend."""
    return "\u200b" * str(label).startswith("_") + str(label).replace("$", r"\$")


def _heat_map(ax: Axes, rows: Any, name: str, ticks: Any = None) -> Axes:
    ticks = np.arange(len(rows)) if ticks is None else ticks
    extent = (-0.5, len(rows[0]) - 0.5, ticks[-1] + 0.5, ticks[0] - 0.5)
    image = ax.imshow(
        rows, aspect="auto", interpolation="nearest", cmap="RdBu_r", vmin=0, vmax=1, extent=extent
    )
    ax.figure.colorbar(image, ax=ax, label="probability of a one")
    ax.set(xlabel="bit", ylabel=name)
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_locator(MaxNLocator(integer=True))
    return ax


def convergence(
    results: Result | Iterable[Result] | Mapping[Any, Any] | Comparison,
    ax: Axes | None = None,
    *,
    by: Axis = "evaluations",
) -> Axes:
    """The best value by "evaluations" or "seconds": the median over seeds, within its quartiles.

    It takes a result, a list of them, a dict of either by label, or a `Comparison`.
    """
    ax = _axes(ax)
    labelled: Any = results.results if isinstance(results, Comparison) else results
    for label, runs in (labelled if isinstance(labelled, Mapping) else {None: labelled}).items():
        grid, curves = best_so_far([runs] if isinstance(runs, Result) else runs, by)
        low, middle, high = np.percentile(curves, [25, 50, 75], axis=0, method="nearest")
        (line,) = ax.step(
            grid, middle, where="post", label=None if label is None else _escaped(label)
        )
        if len(curves) > 1:
            ax.fill_between(grid, low, high, step="post", color=line.get_color(), alpha=0.2, lw=0)
    if isinstance(labelled, Mapping):
        ax.legend()
    ax.set(xlabel=by, ylabel="best value")
    return ax


def probabilities(results: Result | Iterable[Any], ax: Axes | None = None) -> Axes:
    """Each bit's probability of being one, over the generations.

    From a result, that is the share of ones among each generation's logged points. It also takes
    a list of models or results, as `callback=history.append` collects.
    """
    if not isinstance(results, Result):
        models = [_model_of(source, "probabilities") for source in results]
        rows = [np.dot(getattr(model, "weights", 1), model.probabilities) for model in models]
        return _heat_map(_axes(ax), rows, "generation", np.arange(1, len(rows) + 1))
    if results.evaluations is None:
        raise ValueError("this run logged no points; collect its results with callback=")
    points, history = results.evaluations.points, results.history
    # The log may stop within a generation, which is then the last one shown.
    counts = history["evaluations"]
    ends = counts[: counts.searchsorted(len(points)) + 1].clip(None, len(points))
    shares = [part.mean(axis=0) for part in np.split(points, ends)[:-1]]
    return _heat_map(_axes(ax), shares, "generation", history["generation"][: len(shares)])


def components(model: Any, ax: Axes | None = None, *, variables: tuple[int, int] = (0, 1)) -> Axes:
    """A mixture's components: probabilities of bits, or densities or two-sigma ellipses."""
    ax, model = _axes(ax), _model_of(model, "log_prob")
    if not isinstance(model, Gaussian | GaussianMixture):
        rows = np.atleast_2d(_model_of(model, "probabilities").probabilities)
        labels = [f"{k} ({weight:.0%})" for k, weight in enumerate(getattr(model, "weights", [1]))]
        _heat_map(ax, rows, "component (weight)").set_yticks(range(len(rows)), labels)
        return ax
    for k, (weight, mean, spread) in enumerate(zip(*model._parameters(), strict=True)):
        covariance = spread if spread.ndim == 2 else np.diag(spread)
        style: dict[str, Any] = {"color": f"C{k}", "label": f"weight {weight:.2f}"}
        if len(mean) == 1:
            z, scale = np.linspace(-4, 4, 200), covariance.item() ** 0.5
            density = weight * np.exp(-z * z / 2) / (scale * (2 * np.pi) ** 0.5)
            ax.plot(mean + scale * z, density, **style)
            continue
        sizes, axes = np.linalg.eigh(covariance[np.ix_(variables, variables)])
        width, height = 4 * np.sqrt(sizes.clip(0))
        angle = np.degrees(np.arctan2(axes[1, 0], axes[0, 0]))
        centre = tuple(mean[list(variables)])
        ax.add_patch(Ellipse(centre, width, height, angle=angle, alpha=0.35, **style))
        ax.plot(*centre, "+", color=f"C{k}")
    ylabel = "density" if len(mean) == 1 else f"x[{variables[1]}]"
    ax.set(xlabel=f"x[{variables[0]}]", ylabel=ylabel)
    ax.legend()
    return ax


def dependencies(model: Any, ax: Axes | None = None) -> Axes:
    """A chain's, tree's or network's edges as arcs over the variables, from parent to child."""
    ax, edges = _axes(ax), _model_of(model, "edges").edges
    n, longest = edges.max(initial=0) + 1, np.abs(np.diff(edges)).max(initial=1)
    angles = np.linspace(0, np.pi, 40)
    arrow: dict[str, Any] = {"arrowstyle": "-|>", "mutation_scale": 8, "shrinkA": 0, "shrinkB": 0}
    for parent, child in edges:
        x = (parent + child + (parent - child) * np.cos(angles)) / 2
        y = abs(parent - child) * np.sin(angles)
        ax.plot(x, y, color="C0", alpha=0.6, lw=1)
        # The arrowhead sits at the top of the arc.
        ax.add_patch(FancyArrowPatch((x[19], y[19]), (x[21], y[21]), color="C0", **arrow))
    ax.plot(range(n), np.zeros(n), "k.", clip_on=False)
    ax.set(xlabel="variable", ylabel="distance between variables", ylim=(0, 1.1 * longest))
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_locator(MaxNLocator(integer=True))
    return ax


def traces(chains: Chains, ax: Axes | None = None, *, variable: int = 0) -> Axes:
    """One variable's draws, with a line for each chain."""
    ax = _axes(ax)
    ax.plot(chains.draws[:, :, variable].T, lw=0.5, alpha=0.7)
    title = f"ESS {chains.ess[variable]:.0f}, R-hat {chains.rhat[variable]:.3f}"
    ax.set(xlabel="draw", ylabel=f"x[{variable}]", title=title)
    return ax
