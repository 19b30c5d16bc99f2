"""The BBOB and CEC 2013 niching suites, and how runs on them are scored."""

import contextlib

import ioh
import numpy as np
import popem

TARGETS = np.logspace(2, -8, 51)
ACCURACIES = np.logspace(-1, -5, 5)
NICHING_BUDGETS = [50_000] * 5 + [200_000] * 2 + [400_000] * 2 + [200_000] * 4 + [400_000] * 7


class Finished(Exception):
    pass


def bbob_shares(solve, function, instance, n, budgets):
    """The share of targets that `solve(objective, n, budget, seed)` reaches within each budget."""
    problem, values = ioh.get_problem(function, instance, n, ioh.ProblemClass.BBOB), []
    optimum = problem.optimum.y

    def objective(x):
        values.append(value := problem(x))
        if value - optimum <= TARGETS[-1] or len(values) >= budgets[-1]:
            raise Finished
        return value

    with contextlib.suppress(Finished):
        solve(objective, n, budgets[-1], 100 * instance + function)
    return [np.mean(min(values[:budget]) - optimum <= TARGETS) for budget in budgets]


def default(objective, n, budget, seed):
    popem.minimize(objective, popem.Reals(n, lower=-5, upper=5), max_evals=budget, seed=seed)


def niching_scores(number, seed):
    """The peak ratio, averaged over the accuracies, and the share of points that count."""
    n = [1, 1, 1, 2, 2, 2, 2, 3, 3, 2, 2, 2, 2, 3, 3, 5, 5, 10, 10, 20][number - 1]
    problem = ioh.get_problem(1100 + number, 1, n, ioh.ProblemClass.CEC2013)
    lower, upper = problem.bounds.lb.copy(), problem.bounds.ub.copy()
    if number == 5:
        lower[1], upper[1] = -1.1, 1.1
    radius = {6: 0.5, 7: 0.2, 8: 0.5, 9: 0.2}.get(number, 0.01)
    space, budget = popem.Reals(n, lower=lower, upper=upper), NICHING_BUDGETS[number - 1]
    found = popem.find_optima(problem, space, direction="maximize", max_evals=budget, seed=seed)
    distinct = []
    for index, x in enumerate(found.x):
        if all(np.linalg.norm(x - found.x[other]) > radius for other in distinct):
            distinct.append(index)
    counts = [
        np.sum(problem.optimum.y - found.fun[distinct] <= accuracy) for accuracy in ACCURACIES
    ]
    return np.minimum(counts, problem.n_optima).mean() / problem.n_optima, counts[-1] / len(found.x)
