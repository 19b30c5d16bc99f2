"""scikit-learn, SciPy, comparisons, pictures, and the examples."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import popem
import pytest
from matplotlib.figure import Figure
from popem import methods, models, plot, problems
from popem.sklearn import FeatureSelector
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks


@parametrize_with_checks(
    [FeatureSelector(Ridge(), cv=2, max_evals=3, scoring="neg_mean_squared_error")]
)
def test_the_selector_passes_scikit_learns_checks(estimator, check):
    check(estimator)


def test_the_selector_finds_the_true_columns_by_name(rng):
    frame = pd.DataFrame(rng.normal(size=(80, 10)), columns=list("abcdefghij"))
    y = frame.c - 2 * frame.h + rng.normal(size=80) / 10
    selector = FeatureSelector(LinearRegression(), cv=GroupKFold(2), max_features=2, random_state=0)
    pipeline = make_pipeline(selector, LinearRegression()).set_output(transform="pandas")
    pipeline.fit(frame, y, featureselector__groups=np.arange(80) % 4)
    assert list(pipeline[-1].feature_names_in_) == ["c", "h"]


def test_a_comparison_gives_equal_budgets_a_table_and_curves():
    comparison = popem.compare(
        problems.OneMax(60),
        {"fast": "umda", "_$slow$": methods.PBIL(learning_rate=0.01)},
        seeds=3,
        max_evals=900,
    )
    table = pd.DataFrame(comparison.table)
    assert list(table.evaluations) == [900, 900]
    assert (
        table["median"][0]
        == np.median([run.fun for run in comparison.results["fast"]])
        > table.best[1]
    )
    grid, curves = comparison.curves()["fast"]
    assert (grid[-1], list(curves[:, -1])) == (900, [run.fun for run in comparison.results["fast"]])
    axes = plot.convergence(comparison, Figure().subplots(), by="seconds")
    assert (len(axes.get_legend().texts), len(axes.collections)) == (2, 2)


def test_each_picture_shows_its_numbers(rng):
    def axes():
        return Figure().subplots()

    history = []
    result = popem.maximize(
        np.sum, popem.Bits(9), method=methods.UMDA(50), max_generations=4, callback=history.append
    )
    assert np.allclose(
        plot.probabilities(history, axes()).images[0].get_array()[-1], result.model.probabilities
    )
    assert np.allclose(
        plot.probabilities(result, axes()).images[0].get_array()[0],
        result.evaluations.points[:50].mean(axis=0),
    )
    ellipse = plot.components(models.Gaussian([1, 2], [3, 0.5]), axes()).patches[0]
    assert (ellipse.center, ellipse.width, ellipse.height) == ((1, 2), 2, 12)
    assert (
        len(plot.dependencies(models.Tree().fit(rng.integers(2, size=(50, 6))), axes()).patches)
        == 5
    )
    chains = popem.sample(lambda x: -x @ x, popem.Reals(2), seed=0)
    assert np.array_equal(
        plot.traces(chains, axes(), variable=1).lines[2].get_ydata(), chains.draws[2, :, 1]
    )


EXPECTED = {
    "comparison": "default  40",
    "custom_model": "success=True",
    "feature_selection": "held-out accuracy 0.9",
    "figure3": "5 components",
    "figures1and2": "figures1and2.png",
    "pendulum": " degrees from upright",
    "posterior": "stop='converged'",
}


@pytest.mark.parametrize(
    "path",
    sorted((Path(__file__).parents[1] / "examples").glob("*.py")),
    ids=lambda path: path.stem,
)
def test_the_examples_run(path, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [path.name, *["--seeds=2"] * (path.stem == "figure3")])
    names = runpy.run_path(str(path))
    assert EXPECTED[path.stem] in capsys.readouterr().out
    assert path.stem != "pendulum" or np.cos(names["angle"]) > 0.99
