"""One pass with a prior against the normal prior's, and a curve at a tiny β."""

from functools import partial

from scipy import stats

from numerics import Mixture, Teacher, learn, learning_curve
from tests.benchmarks.harness import Row, best_times
from theory import catalog

E = catalog.logistic().effective(beta=1)
PRIORS = {"±1": Mixture((0.5, -1), (0.5, 1)), "sparse": Mixture((0.8, 0), (0.2, stats.norm()))}


def run():
    for dim in (200, 1000):
        X, y, _ = Teacher(flip=0.1).sample(dim, 3000)
        passes = (
            partial(learn, E, X, y, covariance="diagonal", prior=p)
            for p in (None, *PRIORS.values())
        )
        normal, *others = best_times(*passes, repeats=9)
        for name, taken in zip(PRIORS, others, strict=True):
            detail = f"{taken / X.size * 1e9:.1f} ns a weight and example"
            yield Row(
                f"One pass, {name} prior, N = {dim}",
                "a normal prior",
                taken / normal,
                2,
                True,
                detail,
            )
    for covariance in ("scalar", "full"):
        curve = partial(
            learning_curve, catalog.logistic(), [1, 10], beta=1e-6, covariance=covariance
        )
        (taken,) = best_times(curve, repeats=1)
        yield Row(f"Logistic curve at β = 10⁻⁶, {covariance}", "seconds", taken)
