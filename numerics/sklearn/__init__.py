"""scikit-learn estimators over `learn`. They need the `sklearn` extra."""

from numerics.core.errors import needs_extra

with needs_extra("sklearn"):
    from numerics.sklearn.classifier import PotentialClassifier
    from numerics.sklearn.regressor import PotentialRegressor

__all__ = ["PotentialClassifier", "PotentialRegressor"]

# They pickle under this package's name, so that their files are free to move.
PotentialClassifier.__module__ = PotentialRegressor.__module__ = __name__
