import numpy as np
from sklearn.base import is_classifier


def stream(model, X, y):
    """Feed `partial_fit` with 30 single rows, and then the rest in 25 batches."""
    options = {"classes": np.unique(y)} if is_classifier(model) else {}
    start = np.arange(min(30, len(y)))[:, None]
    rest = np.array_split(np.arange(start.size, len(y)), 25)
    for rows in [*start, *filter(len, rest)]:
        model.partial_fit(X[rows], y[rows], **options)
    return model
