"""The symbols of training on a fixed set."""

import sympy as sp

eta = sp.Symbol("eta", positive=True)
"""The learning rate."""

gamma = sp.Symbol("gamma", nonnegative=True)
"""How often an example is used per step, on average. Time is γ·steps."""

N = sp.Symbol("N", positive=True, integer=True)
"""The number of weights."""

p = sp.Symbol("p", positive=True, integer=True)
"""The number of examples."""

rank = sp.Symbol("rank", positive=True, integer=True)
"""The number of eigenvalues of B = ξᵀξ/N that are not zero."""

alpha = sp.Symbol("alpha", positive=True)
"""The load p/N."""

E = sp.Symbol("E", positive=True)
"""The training energy."""

E0 = sp.Symbol("E0", nonnegative=True)
"""The minimum of the training energy."""

L = sp.IndexedBase("L", positive=True)
"""The eigenvalues of B that are not zero, in ascending order from L[0]."""

a = sp.Symbol("a", real=True)
"""An eigenvalue of the matrix A: a second moment that decays as exp(−2ηa·time)."""

i = sp.Symbol("i", integer=True)
mu = sp.Symbol("mu", integer=True)

lam_i, lam_j = sp.symbols("lambda_i lambda_j", positive=True)
"""Any two eigenvalues of B."""
