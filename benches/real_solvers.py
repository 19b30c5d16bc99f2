"""popem and its peers, as solvers for the harness. Each peer is set up as its manual advises."""

import warnings

import numpy as np
import popem


def ours(objective, problem, budget, seed, **keywords):
    return popem.minimize(
        objective, problem.space, x0=problem.x0, max_evals=budget, seed=seed, **keywords
    ).x


def our_fit(residuals, problem, budget, seed):
    popem.least_squares(residuals, problem.space, x0=problem.x0, max_evals=budget, seed=seed)


def dfols(residuals, problem, budget, seed):
    """In a box it is scaled to the box, begins where popem does, and starts again at random."""
    import dfols

    if problem.x0 is not None:
        return dfols.solve(residuals, problem.x0, maxfun=budget, do_logging=False)
    rng, lower, upper = np.random.default_rng(seed), problem.space.lower, problem.space.upper
    keywords = {"bounds": (lower, upper), "scaling_within_bounds": True, "do_logging": False}
    start = lower + (upper - lower) * rng.uniform(0.45, 0.55, len(lower))
    while True:
        dfols.solve(residuals, start, maxfun=budget, rhoend=1e-5, **keywords)
        start = rng.uniform(lower, upper)


def _bounds(problem):
    return list(zip(problem.space.lower.tolist(), problem.space.upper.tolist(), strict=True))


def random_search(objective, problem, budget, seed):
    rng, space = np.random.default_rng(seed), problem.space
    for _ in range(budget):
        objective(rng.uniform(space.lower, space.upper))


def cobyqa(objective, problem, budget, seed):
    """From the centre with a radius of a quarter of the box, and from random points after that."""
    from scipy.optimize import minimize

    rng, lower, upper = np.random.default_rng(seed), problem.space.lower, problem.space.upper
    options = {"initial_tr_radius": (upper - lower).min() / 4, "maxfev": budget + 1}
    start = (lower + upper) / 2
    while True:
        minimize(objective, start, method="COBYQA", bounds=_bounds(problem), options=options)
        start = rng.uniform(lower, upper)


def _suggest(trial, name, space):
    if isinstance(space, popem.Choices):
        return trial.suggest_categorical(name, list(space.options))
    low, high, log = space.lower[0], space.upper[0], bool(space.log[0])
    if isinstance(space, popem.Integers):
        return trial.suggest_int(name, int(low), int(high))
    return trial.suggest_float(name, low, high, log=log)


def tpe(objective, problem, budget, seed):
    """Optuna's on a dict of spaces. On a box it is rustuna's, which is the same method in Rust."""
    if isinstance(problem.space, dict):
        import optuna as library

        library.logging.set_verbosity(library.logging.ERROR)

        def point(trial):
            return {name: _suggest(trial, name, space) for name, space in problem.space.items()}
    else:
        import rustuna as library

        def point(trial):
            bounds = enumerate(_bounds(problem))
            return np.array([trial.suggest_float(f"x{i}", *pair) for i, pair in bounds])

    study = library.create_study(sampler=library.samplers.TPESampler(seed=seed))
    for _ in range(budget):
        trial = study.ask()
        study.tell(trial.number, objective(point(trial)))


def genoxide_bo(objective, problem, budget, seed):
    import genoxide

    genome = genoxide.Real(_bounds(problem))
    genoxide.Bo(genome, objective="minimize", seed=seed).run(objective, evaluations=budget)


def arrde(objective, problem, budget, seed):
    import minionpy

    def rows(points):
        return [objective(np.array(x)) for x in points]

    search = minionpy.Minimizer(rows, _bounds(problem), algo="ARRDE", maxevals=budget, seed=seed)
    # It overruns its budget by part of a generation, and wraps the exception that ends it.
    try:
        search.optimize()
    except RuntimeError as error:
        if "Finished" not in str(error):
            raise


def cma_es(objective, problem, budget, seed, batch_size=None, is_diagonal=False):
    """cma with restarts that double its population. A `batch_size` is the first population."""
    with warnings.catch_warnings(action="ignore"):
        import cma

    rng, space = np.random.default_rng(seed), problem.space
    is_bounded = np.isfinite(space.upper - space.lower).all()
    width = (space.upper - space.lower).min() if is_bounded else 4.0
    options = {"verbose": -9, "seed": seed + 1, "tolfun": 1e-12, "CMA_diagonal": is_diagonal}
    options |= {"popsize": batch_size} if batch_size else {}
    options |= {"bounds": [space.lower, space.upper]} if is_bounded else {}

    def start():
        if problem.x0 is not None:
            return problem.x0
        return rng.uniform(space.lower + width / 10, space.upper - width / 10)

    cma.fmin2(objective, start, width / 5, options, restarts=20)


def separable(objective, problem, budget, seed):
    cma_es(objective, problem, budget, seed, is_diagonal=True)
