"""Check the approximate curve of shuffled epochs against runs on the same data.

The approximation neglects an example's effect on its own residual. No formula is known that bounds
the error without overstating it many times over, so the error is measured.
"""

from itertools import count

import numpy as np

from numerics.core.checks import Floats
from numerics.core.runs import mean_and_stderr
from numerics.finite.linear.forecast import Forecast
from numerics.finite.optimiser import Optimiser
from numerics.finite.training.train import train
from theory.errors import UnsupportedError

FIRST_RUNS, MOST_RUNS = 32, 8192
SIGMAS = 4  # standard errors that are added to the measured error
FIRST_SEED = 2**32  # keeps these runs independent of those that a user compares the curve with


def require_accurate(
    forecast: Forecast, optimiser: Optimiser, values: Floats, tolerance: float
) -> None:
    """Refuse `values` unless runs show them to be within the relative tolerance."""
    test, allowed = forecast.modes.test, tolerance * values + forecast.resolution
    samples = np.empty((0, *values.shape))
    for seed in count(FIRST_SEED):
        run = train(
            forecast.data,
            forecast.times[: values.shape[1]],
            selection=forecast.selection,
            runs=max(FIRST_RUNS, len(samples)),
            seed=seed,
            start=forecast.start,
            test=test,
            keep_weights=False,
            eta=optimiser.eta,
            **optimiser.options,
        )
        rows = [run.energies] if run.test_errors is None else [run.energies, run.test_errors]
        samples = np.concatenate([samples, np.stack(rows, axis=1)])
        mean, stderr = mean_and_stderr(samples)
        error, margin = abs(mean - values), SIGMAS * stderr
        (unproven,) = np.nonzero(np.any(error + margin > allowed, axis=0))
        if not unproven.size:
            return
        at_best = np.maximum(error - margin, 0) + margin * np.sqrt(len(samples) / MOST_RUNS)
        if len(samples) >= MOST_RUNS or np.any(at_best > allowed):
            worst = np.unravel_index(np.argmax((error + margin) / allowed), values.shape)
            raise UnsupportedError(
                f"{forecast.selection} has only an approximate theory. At {optimiser}, its error "
                f"cannot be shown to be within tolerance={tolerance:g}: at time "
                f"{forecast.times[worst[1]]:g} it gives {values[worst]:.5g}, against "
                f"{mean[worst]:.5g} ± {stderr[worst]:.2g} from {len(samples)} runs. "
                "Use train, or raise the tolerance."
            )
        # Further runs can stop at the last time that is still in doubt.
        values, allowed, samples = (a[..., : unproven[-1] + 1] for a in (values, allowed, samples))
