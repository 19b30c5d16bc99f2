"""Figures 1 and 2 of Andrews (2006): the model drawn over the objective as the search goes on.

The paper gives no formulas, so both objectives are reconstructions of the shapes it describes.
"""

from pathlib import Path

import numpy as np
import popem
from matplotlib.figure import Figure
from popem import models, weights

GENERATIONS = [1, 3, 5, 10, 25]


def bumps(*peaks):
    return lambda x: sum(
        top * np.exp(-0.5 * ((x[:, 0] - at) / width) ** 2) for top, at, width in peaks
    )


four_peaks = bumps((1.0, -1.5052, 0.3), (0.55, -3.6, 0.4), (0.7, 0.9, 0.45), (0.45, 3.1, 0.5))
narrow_and_wide = bumps((1.0, -2, 0.25), (0.5, 2, 1.2))
rows = {
    "Figure 1\nfive Gaussians": (four_peaks, models.GaussianMixture(5)),
    "Figure 2\none Gaussian": (narrow_and_wide, models.Gaussian()),
    "Figure 2\nthree Gaussians": (narrow_and_wide, models.GaussianMixture(3)),
}

grid, space = np.linspace(-5, 5, 800)[:, None], popem.Reals(1, lower=-5, upper=5)
figure = Figure(figsize=(13, 6), layout="constrained")
panels = figure.subplots(len(rows), len(GENERATIONS), sharex=True, sharey=True)
for row, (label, (objective, model)) in zip(panels, rows.items(), strict=True):
    method = popem.EM(model, weights.Proportional(), population=500)
    for axes, generation in zip(row, GENERATIONS, strict=True):
        result = popem.maximize(
            objective, space, method=method, vectorized=True, max_generations=generation, seed=0
        )
        density = np.exp(result.model.log_prob(grid))
        axes.plot(grid, objective(grid), color="black", label="objective")
        axes.fill_between(grid[:, 0], density / density.max(), alpha=0.5, label="model, scaled")
        axes.set_title(f"generation {generation}" if label.startswith("Figure 1") else "")
    row[0].set_ylabel(label)
figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
Path("out").mkdir(exist_ok=True)
figure.savefig("out/figures1and2.png", dpi=100)
print("The plot is in out/figures1and2.png")
