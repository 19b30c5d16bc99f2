"""Feature selection for scikit-learn."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_classifier
from sklearn.feature_selection import SelectorMixin
from sklearn.model_selection import check_cv, cross_val_score
from sklearn.utils import check_random_state, get_tags
from sklearn.utils.validation import check_is_fitted, validate_data

from ._checks import optional_count, whole
from ._types import Array
from .optimize._minimize import maximize
from .spaces import Subset

__all__ = ["FeatureSelector"]


class FeatureSelector(SelectorMixin, MetaEstimatorMixin, BaseEstimator):  # type: ignore[misc]
    """Selects the features with which `estimator` has the best cross-validated score.

    Args:
        estimator: Any estimator; it is cloned, and sees the features as an array.
        cv: As for `cross_val_score`. Every subset is judged on the same folds.
        scoring: As for `cross_val_score`.
        min_features: The least to select.
        max_features: The most to select; by default all.
        max_evals: The most subsets to judge; by default 10 for each feature, up to 2,000.
        method: As for `popem.maximize`.
        n_jobs: As for `cross_val_score`.
        random_state: Seeds the search.

    Attributes:
        support_: The mask of the selected features. Of equal scores, the fewest features win.
        best_score_: Their mean score. It was selected on, so it is optimistic.
        result_: The search's `popem.Result`.
    """

    def __init__(
        self,
        estimator: Any,
        *,
        cv: Any = 5,
        scoring: Any = None,
        min_features: int = 1,
        max_features: int | None = None,
        max_evals: int | None = None,
        method: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.estimator, self.cv, self.scoring = estimator, cv, scoring
        self.min_features, self.max_features = min_features, max_features
        self.max_evals, self.method = max_evals, method
        self.n_jobs, self.random_state = n_jobs, random_state

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Search for the best subset of X's columns; `groups` goes to the splitter."""
        allows_nan = get_tags(self).input_tags.allow_nan
        X = validate_data(self, X, accept_sparse="csc", ensure_all_finite=not allows_nan)
        n = X.shape[1]
        least = whole("min_features", self.min_features, 1, n)
        space = Subset(
            n, min_size=least, max_size=optional_count("max_features", self.max_features, least)
        )
        folds = list(
            check_cv(self.cv, y, classifier=is_classifier(self.estimator)).split(X, y, groups)
        )

        def score(mask: Array) -> float:
            keywords = {"cv": folds, "scoring": self.scoring, "n_jobs": self.n_jobs}
            return float(cross_val_score(clone(self.estimator), X[:, mask], y, **keywords).mean())

        seed = (
            check_random_state(self.random_state).randint(2**31)
            if self.random_state is not None
            else None
        )
        budget = min(10 * n, 2000) if self.max_evals is None else self.max_evals
        self.result_ = maximize(
            score, space, method=self.method, max_evals=budget, seed=seed, progress=False
        )
        if not self.result_.success:
            raise ValueError("every subset's score was NaN; check the estimator and the scoring")
        assert self.result_.evaluations is not None
        masks, scores = self.result_.evaluations
        self.support_ = min([self.result_.x, *masks[scores == self.result_.fun]], key=np.sum)
        self.best_score_ = self.result_.fun
        return self

    def _get_support_mask(self) -> Any:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator).input_tags
        tags.input_tags.allow_nan, tags.input_tags.sparse = inner.allow_nan, inner.sparse
        return tags
