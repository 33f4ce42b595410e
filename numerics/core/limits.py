"""The refusal of a run that would not end in any useful time."""

from numerics.core.checks import require_short as require_short
