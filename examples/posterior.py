"""Fit a damped oscillation to noisy data, then sample and plot the posterior."""

from pathlib import Path

import numpy as np
import popem
from matplotlib.figure import Figure

NAMES, TRUTH = ["amplitude", "decay", "frequency", "noise"], np.array([2.0, 0.3, 3.0, 0.25])
times = np.linspace(0, 8, 60)


def curves(p):
    return p[:, [0]] * np.exp(-p[:, [1]] * times) * np.cos(p[:, [2]] * times)


data = curves(TRUTH[None])[0] + TRUTH[3] * np.random.default_rng(0).normal(size=len(times))


def log_posterior(p):
    return -0.5 * ((curves(p) - data) ** 2).sum(axis=1) / p[:, 3] ** 2 - len(times) * np.log(
        p[:, 3]
    )


space = popem.Reals(4, lower=[0, 0, 0, 0.01], upper=[10, 3, 10, 3])
fit = popem.minimize(lambda p: -log_posterior(p), space, vectorized=True, seed=0)
chains = popem.sample(log_posterior, space, x0=fit, vectorized=True, seed=0)
draws = chains.draws.reshape(-1, 4)
print(chains)

figure = Figure(figsize=(10, 5), layout="constrained")
panels = figure.subplot_mosaic([["fit"] * 4, NAMES])
panels["fit"].plot(times, curves(draws[::40]).T, color="C0", alpha=0.1)
panels["fit"].plot(times, data, "k.")
for name, column, true in zip(NAMES, draws.T, TRUTH, strict=True):
    print(f"{name:<10} {column.mean():.3f} +- {column.std():.3f}  (true {true})")
    panels[name].hist(column, 40)
    panels[name].axvline(true, color="black")
    panels[name].set(xlabel=name, yticks=[])
Path("out").mkdir(exist_ok=True)
figure.savefig("out/posterior.png", dpi=100)
