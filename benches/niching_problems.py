"""The CEC 2013 niching suite, and how runs on it are scored."""

import ioh
import numpy as np
import popem

ACCURACIES = np.logspace(-1, -5, 5)
NICHING_BUDGETS = [50_000] * 5 + [200_000] * 2 + [400_000] * 2 + [200_000] * 4 + [400_000] * 7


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
