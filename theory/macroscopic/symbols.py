"""The symbols of the macroscopic theory, beside t, x, y and β of `theory.symbols`."""

import sympy as sp

alpha = sp.Symbol("alpha", positive=True)
"""The number of examples per weight."""

ridge = sp.Symbol("ridge", real=True)
"""The strength of the penalty ridge·|w|²/2."""

norm = sp.Symbol("norm", positive=True)
"""The value at which |w|/√N is held. The ridge is then its multiplier, of either sign."""

R = sp.Symbol("R", real=True)
"""The covariance of the student's field h with the teacher's field y."""

q, D, T = sp.symbols("q D T", positive=True)
"""The variance of h, the part q − R²/T of it that y does not explain, and the variance of y."""

m, k = sp.symbols("m k", real=True)
g = sp.Symbol("g", positive=True)
"""The conjugates of R, q and x: the signal, stiffness and noise that the examples give a weight."""

sigma, h, z = sp.symbols("sigma h z", real=True)
"""An example's label (1 in regression), the student's field, and a standard normal variable."""

label, epsilon = sp.symbols("label epsilon", real=True)
"""A real-valued label, and the noise in it."""

E, F, K = sp.symbols("E F K", real=True)
"""The effective potential at an example's t, its modulation −∂E/∂t and its curvature ∂²E/∂t²."""

s = sp.Symbol("s", positive=True)
teacher_weight = sp.Symbol("w^*", real=True)
"""An eigenvalue of the inputs' covariance, and the teacher's weight on that mode."""

w = sp.Symbol("w", real=True)
c = sp.Symbol("c", positive=True)
"""The student's mean weight on a mode, and β times its variance."""

b, nu = sp.symbols("b nu", real=True)
"""The intercept, and the force α⟨σF⟩ that the examples exert on it."""

input_mean = sp.Symbol("mu", real=True)
"""√N times the mean of the inputs along a mode. With it, the weights make an intercept [μw]."""

E_U, F_U, K_U = sp.symbols("E_U F_U K_U", real=True)
"""E, F and K for the penalty U of one weight."""

signal, hF, FF, mean_K = sp.symbols("signal hF FF mean_K", real=True)
"""The averages that solvers are given: ⟨σyF⟩ + R⟨K⟩, ⟨σhF⟩, ⟨F²⟩, and ⟨K⟩ without its jumps."""

t_prime = sp.Symbol("tprime", real=True)
x_prime = sp.Symbol("xprime", positive=True)
"""The t and the x at which a weight sees its penalty. Without one, they are its w and its c."""

f, f_w, Gamma = sp.symbols("f f_w Gamma")
"""The free energy per weight, one weight's part of it, and the instability of replica symmetry."""

T_out = sp.Symbol("T_out", nonnegative=True)
"""The variance of the part of the teacher's field that the student cannot see."""

N = sp.Symbol("N", positive=True)
"""The number of weights."""
