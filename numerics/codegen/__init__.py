"""Generated code for solvers and for users' own compiled loops.

The names come from `numerics.functions` and `numerics.backends`, which do the work.
"""

from numerics.backends.kernel import Kernel, evaluate, evaluate_many, raise_failure
from numerics.functions.generate import generate
from numerics.functions.programs import bind, compile_kernel, kinks, settle

__all__ = [
    "Kernel",
    "bind",
    "compile_kernel",
    "evaluate",
    "evaluate_many",
    "generate",
    "kinks",
    "raise_failure",
    "settle",
]
