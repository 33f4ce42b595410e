import numpy as np
from sklearn.base import is_classifier


def stream(model, X, y):
    """Feed `partial_fit` with 30 single rows, and then the rest in 25 batches.

    A model that keeps the ridge of its first batch gets 60 rows at once instead of the single ones.
    """
    options = {"classes": np.unique(y)} if is_classifier(model) else {}
    keeps_ridge = model.ridge is None and model.covariance != "full"
    start = np.arange(60)[None] if keeps_ridge else np.arange(min(30, len(y)))[:, None]
    rest = np.array_split(np.arange(start.size, len(y)), 25)
    for rows in [*start, *filter(len, rest)]:
        model.partial_fit(X[rows], y[rows], **options)
    return model
