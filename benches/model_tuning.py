"""Hyperparameters of scikit-learn models, scored by live cross-validation on small data."""

import functools
import warnings

import numpy as np
from harness import Problem
from popem import Choices, Integers, Reals

#: The default was tuned on the first list, and is reported on the second.
TUNING = ["svr", "tree", "neighbours", "kernel-ridge", "linear-svm"]
REPORTING = ["svc", "boosting", "sgd", "mlp", "forest", "elastic-net"]


def _real(lower, upper, log=False):
    return Reals(1, lower=lower, upper=upper, log=log)


def _integer(lower, upper):
    return Integers(1, lower=lower, upper=upper)


@functools.cache
def _data(name):
    from sklearn import datasets, preprocessing

    x, y = {
        "digits": lambda: datasets.load_digits(return_X_y=True),
        "cancer": lambda: datasets.load_breast_cancer(return_X_y=True),
        "diabetes": lambda: datasets.load_diabetes(return_X_y=True),
        "friedman": lambda: datasets.make_friedman1(300, noise=1, random_state=0),
        "blobs": lambda: datasets.make_classification(300, n_informative=6, random_state=0),
    }[name]()
    is_regression = y.dtype.kind == "f"
    return preprocessing.scale(x[:300]), preprocessing.scale(y[:300]) if is_regression else y[:300]


def _tasks():
    """Each has its data, a function from hyperparameters to a model, and their space."""
    from sklearn import ensemble, kernel_ridge, linear_model, neighbors, neural_network, svm, tree
    from sklearn.decomposition import PCA
    from sklearn.feature_selection import SelectKBest, f_regression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import PolynomialFeatures

    def after_pca(model):
        return lambda components, whiten, **own: make_pipeline(
            PCA(components, whiten=whiten, svd_solver="full"), model(**own)
        )

    def seeded(model, **fixed):
        return functools.partial(model, random_state=0, **fixed)

    kernels = {
        "C": _real(1e-3, 1e3, True),
        "gamma": _real(1e-5, 10, True),
        "kernel": Choices(["rbf", "poly", "sigmoid"]),
        "degree": _integer(1, 5),
    }
    leaves = {"max_depth": _integer(1, 12), "min_samples_leaf": _integer(1, 60)}
    leaves |= {"max_features": _real(0.1, 1)}
    pca = {"components": _integer(2, 20), "whiten": Choices([False, True])}
    return {
        "svr": (
            "friedman",
            functools.partial(svm.SVR, max_iter=2000),
            kernels | {"epsilon": _real(1e-3, 1, True)},
        ),
        "tree": (
            "friedman",
            seeded(tree.DecisionTreeRegressor),
            leaves | {"ccp_alpha": _real(1e-5, 1, True), "splitter": Choices(["best", "random"])},
        ),
        "neighbours": (
            "diabetes",
            lambda k, **own: make_pipeline(
                SelectKBest(f_regression, k=k), neighbors.KNeighborsRegressor(**own)
            ),
            {"k": _integer(1, 10), "n_neighbors": _integer(1, 100), "p": _real(1, 4)}
            | {"weights": Choices(["uniform", "distance"])},
        ),
        "kernel-ridge": (
            "friedman",
            kernel_ridge.KernelRidge,
            {"alpha": _real(1e-6, 100, True), "gamma": _real(1e-4, 10, True)}
            | {"kernel": Choices(["rbf", "laplacian", "poly"]), "degree": _integer(1, 6)}
            | {"coef0": _real(0, 5)},
        ),
        "linear-svm": (
            "digits",
            after_pca(seeded(svm.LinearSVC, max_iter=30)),
            pca | {"C": _real(1e-5, 100, True), "loss": Choices(["hinge", "squared_hinge"])},
        ),
        "svc": (
            "digits",
            after_pca(functools.partial(svm.SVC, max_iter=2000)),
            pca | kernels | {"components": _integer(2, 60), "coef0": _real(-1, 1)},
        ),
        "boosting": (
            "friedman",
            seeded(ensemble.GradientBoostingRegressor),
            leaves
            | {"learning_rate": _real(1e-3, 1, True), "n_estimators": _integer(2, 20)}
            | {"subsample": _real(0.2, 1), "loss": Choices(["squared_error", "huber"])},
        ),
        "sgd": (
            "diabetes",
            seeded(linear_model.SGDRegressor, tol=None),
            {"alpha": _real(1e-6, 10, True), "eta0": _real(1e-5, 1, True), "l1_ratio": _real(0, 1)}
            | {"penalty": Choices(["l1", "l2", "elasticnet"]), "max_iter": _integer(1, 40)}
            | {"learning_rate": Choices(["constant", "invscaling", "optimal"])},
        ),
        "mlp": (
            "friedman",
            seeded(neural_network.MLPRegressor, max_iter=15),
            {"hidden_layer_sizes": _integer(2, 64), "batch_size": _integer(40, 200)}
            | {"alpha": _real(1e-6, 10, True), "learning_rate_init": _real(1e-4, 1, True)}
            | {"activation": Choices(["relu", "tanh", "logistic"])},
        ),
        "forest": (
            "blobs",
            seeded(ensemble.ExtraTreesClassifier),
            leaves
            | {"n_estimators": _integer(1, 10), "criterion": Choices(["gini", "entropy"])}
            | {"bootstrap": Choices([False, True])},
        ),
        "elastic-net": (
            "friedman",
            lambda degree, k, interaction_only, **own: make_pipeline(
                PolynomialFeatures(degree, interaction_only=interaction_only),
                SelectKBest(f_regression, k=k),
                linear_model.ElasticNet(max_iter=100, **own),
            ),
            {"degree": _integer(1, 3), "k": _integer(2, 200), "alpha": _real(1e-5, 10, True)}
            | {"l1_ratio": _real(0.01, 1), "interaction_only": Choices([False, True])},
        ),
    }


def task(name):
    """The loss is one less the accuracy, or R squared, over two folds."""
    data, make, space = _tasks()[name]
    x, y = _data(data)

    def loss(point):
        with warnings.catch_warnings(action="ignore"):
            try:
                folds = [(slice(k, None, 2), slice(1 - k, None, 2)) for k in range(2)]
                scores = [make(**point).fit(x[a], y[a]).score(x[b], y[b]) for a, b in folds]
            except ValueError:
                return np.inf
        return 1 - np.mean(scores)

    return Problem(loss, space)
