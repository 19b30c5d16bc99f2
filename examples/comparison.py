"""Compare methods on a deceptive trap at equal budgets, and draw what two of them learned."""

from pathlib import Path

import popem
from matplotlib.figure import Figure
from popem import plot, problems

trap = problems.Trap(40)
# As a plain function, the problem gives no method its deltas.
keywords = {"space": trap.space, "direction": "maximize", "vectorized": True, "target": 40}
labels = {"default": None, "BOA": "boa", "GA": "ga", "UMDA": "umda"}
comparison = popem.compare(lambda x: trap(x), labels, seeds=9, max_evals=60_000, **keywords)
print(comparison)

figure = Figure(figsize=(13, 3.6), layout="constrained")
curves, edges, bits = figure.subplots(1, 3)
plot.convergence(comparison, curves).set(xscale="log", title="Trap, 40 bits")
plot.dependencies(comparison.results["BOA"][0], edges).set_title("BOA finds the blocks")
plot.probabilities(comparison.results["UMDA"][0], bits).set(title="UMDA is deceived", ylim=(40, 1))
Path("out").mkdir(exist_ok=True)
figure.savefig("out/comparison.png", dpi=100)
