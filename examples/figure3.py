"""Figure 3 of Andrews (2006): five models on Four Peaks and Six Peaks, as a table and a plot."""

import argparse
from pathlib import Path

import numpy as np
import popem
from matplotlib.figure import Figure
from popem import methods, problems

POPULATION, GENERATIONS = 1000, 400
METHODS = {
    "1 component": methods.Mixture(1, POPULATION),
    "3 components": methods.Mixture(3, POPULATION),
    "5 components": methods.Mixture(5, POPULATION),
    "genetic algorithm": methods.GeneticAlgorithm(
        POPULATION, crossover="one-point", mutation_rate=0.01, keep=0.5, elites=0
    ),
    "hill-climber": methods.HillClimbing(POPULATION, mutation_rate=0.01, keep=0.5, elitist=False),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seeds", type=int, default=20)
seeds = range(parser.parse_args().seeds)

figure = Figure(figsize=(10, 4), layout="constrained")
panels = figure.subplots(1, 2, sharey=True)
for axes, problem in zip(panels, [problems.FourPeaks(100), problems.SixPeaks(100)], strict=True):
    name = type(problem).__name__.replace("Peaks", " Peaks")
    print(f"\n{name:<20}{'mean best':>10}{'runs with the bonus':>22}")
    for label, method in METHODS.items():
        runs = [
            popem.maximize(problem, method=method, max_generations=GENERATIONS, seed=seed)
            for seed in seeds
        ]
        curves = np.array([run.history["best"] for run in runs])
        bonuses = f"{np.count_nonzero(curves[:, -1] > problem.n)} of {len(runs)}"
        print(f"{label:<20}{curves[:, -1].mean():>10.1f}{bonuses:>22}")
        axes.plot(runs[0].history["generation"], curves.mean(axis=0), label=label)
    axes.axhline(problem.optimum, color="grey", linestyle=":")
    axes.set(title=name, xlabel="generation")
panels[0].set_ylabel(f"best value, mean of {len(seeds)} runs")
panels[0].legend()
Path("out").mkdir(exist_ok=True)
figure.savefig("out/figure3.png", dpi=110)
print("\nThe plot is in out/figure3.png")
