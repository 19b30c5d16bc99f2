"""Any class with `sample` and `fit` is a model. This one has heavy tails."""

import numpy as np
import popem


class Laplace:
    def __init__(self, centre, scale):
        self.centre, self.scale = centre, scale

    def sample(self, n, seed):
        return seed.laplace(self.centre, self.scale, (n, len(self.centre)))

    def fit(self, points, weights):
        # Spread is measured from the old centre, so that a slope does not shrink it.
        return Laplace(weights @ points, weights @ np.abs(points - self.centre))

    def blend(self, other, rate):
        centre = self.centre + rate * (other.centre - self.centre)
        return Laplace(centre, self.scale + rate * (other.scale - self.scale))


model = Laplace(np.zeros(5), np.ones(5))
method = popem.EM(model, popem.weights.Quantile(keep=0.2), population=100, learning_rate=0.7)
result = popem.minimize(lambda x: np.abs(x - 3).sum(), popem.Reals(5), method=method, seed=0)
print(result)
