"""A fingerprint changes with every input, and with nothing else."""

import os
import subprocess
import sys
import threading
import types

import numpy as np
import pytest

from numerics import InputError
from numerics.sweeps.fingerprint import fingerprint

IMPORTS = """
import collections, dataclasses, enum, functools, types
import numba, numpy as np, pandas as pd, scipy.special, scipy.stats, sympy as sp
from numerics import Teacher, generate
from theory import Potential, catalog
from theory.symbols import lam
"""

# Each program defines f. Putting 1 or 2 for @ changes what f computes.
PROGRAMS = {
    "constant": "def f(): return @",
    "type of a constant": "def f(): return [1, 1.0, True][@]\nf = functools.partial(id, f())",
    "signed zero": "z = [0, 0.0, -0.0][@]\ndef f(): return z",
    "operator": "f = [0, lambda a: a + a, lambda a: a * a][@]",
    "default": "def f(a=@): return a",
    "keyword default": "def f(*, a=@): return a",
    "closure": "f = (lambda a: lambda: a)(@)",
    "global": "a = @\ndef f(): return a",
    "global in a comprehension": "a = @\ndef f(): return [[a for _ in 'x'] for _ in 'y']",
    "global in a class body": "a = @\ndef f():\n class C: b = a\n return C.b",
    "helper of a helper": "def h(): return @\ndef g(): return h()\ndef f(): return g()",
    "mutual recursion": "def g(n): return f(n - 1) * @\ndef f(n): return g(n) if n else 1",
    "attribute": "def f(): return f.a\nf.a = @",
    "decorated": "def g(): return @\nf = functools.wraps(g)(lambda h=g: h())",
    "cached": "g = functools.cache(lambda: @)\ng()\ndef f(): return g()",
    "partial": "f = functools.partial(pow, exp=@)",
    "method": "class C:\n def g(self): return @\nf = C().g",
    "inherited": "class B:\n g = property(lambda self: @)\nclass C(B): pass\nf = C",
    "instance": "class C:\n __slots__ = ('a',)\nf = C()\nf.a = @",
    "dataclass": "f = dataclasses.make_dataclass('C', [('a', int, @)], frozen=True)()",
    "named tuple": "f = collections.namedtuple('C', 'a')(@)",
    "enum": "class C(enum.Enum): a = @\nf = C.a",
    "module": "m = types.ModuleType('m')\nm.a = @\ndef f(): return m.a",
    "set": "a = {'u', 'v', 'w', frozenset('xyz@')}\ndef f(b): return b in {'p', 'q', 'r'}, a",
    "order of a dict": "f = dict([('a', 0), ('b', 0)][:: 3 - 2 * @])",
    "nesting": "f = [0, [[1], 2], [[1, 2]]][@]",
    "list holding itself": "f = [@]\nf.append(f)",
    "middle of an array": "f = np.zeros(100_000)\nf[50_000] = @ * 1e-300",
    "shape": "f = np.zeros(4).reshape(@, -1)",
    "dtype": "f = np.zeros(4, [0, 'i8', 'f8'][@])",
    "mask": "f = np.ma.masked_equal([1, 2], @)",
    "object array": "f = np.array([None, lambda: @])",
    "data frame": "f = pd.DataFrame({'a@': [1.0], 'b': ['text']})",
    "generator state": "f = np.random.default_rng(0)\nf.random(@)",
    "library function": "f = [0, np.sin, scipy.special.erf][@]",
    "random variable": "f = scipy.stats.Normal(mu=@)",
    "frozen law": "f = scipy.stats.t(3, scale=@)",
    "family of a law": "f = [0, scipy.stats.norm, scipy.stats.laplace][@]()",
    "seeded law": "f = scipy.stats.norm()\nf.random_state = @",
    "teacher with a law": "f = Teacher(weights=scipy.stats.laplace(scale=@))",
    "discrete law": "f = scipy.stats.poisson(@)",
    "tabulated law": "f = scipy.stats.rv_discrete(values=([0, @], [0.3, 0.7]))()",
    "histogram": "f = scipy.stats.rv_histogram(([1, @], [0, 1, 2]), density=True)()",
    "joint law": "f = scipy.stats.multivariate_normal([0, @])",
    "own law": "class C(scipy.stats.rv_continuous):\n def _pdf(self, x): return 1 / @\nf = C()()",
    "jitted": "a = @\nf = numba.njit(lambda: a)",
    "jit option": "f = numba.njit(fastmath=@ == 1)(lambda a: a)",
    "expression": "f = sp.Max(0, @ - lam, lam**2) + sp.Piecewise((sp.oo, lam < 0), (0, True))",
    "last digit": "f = lam * sp.Float(1 + @ * 2.0**-52)",
    "assumption": "f = sp.Symbol('a', positive=@ == 1, real=True)",
    "dummy": "a, b = sp.Dummy('a'), sp.Dummy('a')\nf = (a, [0, a, b][@])",
    "own SymPy function": "class g(sp.Function):\n def fdiff(self, i): return @\nf = g(lam) + 1",
    "undefined function": "f = sp.Function('g@', real=True)(lam)",
    "lambdified": "f = sp.lambdify(lam, sp.sin(@ * lam))",
    "teacher": "f = Teacher(flip=@ / 10)",
    "potential": "f = Potential(sp.Max(0, @ - lam))",
    "temperature": "f = catalog.hinge().effective(beta=@)",
    "parameter": "f = catalog.rosenblatt(sp.Symbol('k')).effective(beta=1).subs(k=@)",
    "generated": "f = generate(catalog.hinge().effective(beta=@))",
}


def digest(program, value=1):
    namespace = {"__name__": "__main__"}
    exec(IMPORTS + program.replace("@", str(value)), namespace)
    return fingerprint(namespace["f"], "f")


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_follows_each_input_but_not_the_position_in_a_file(program):
    # From Python 3.13, a class inside a function has its line number in the function's bytecode.
    moved = ("unused = 5; " if "\n class" in program else "\n\nunused = 5\n") + program
    assert digest(program, 1) == digest(moved, 1) != digest(program, 2)


def test_is_the_same_in_another_process():
    script = (
        "from tests.sweeps.test_fingerprint import PROGRAMS, digest\n"
        "print(*map(digest, PROGRAMS.values()))"
    )
    environment = os.environ | {"PYTHONHASHSEED": "12345", "PYTHONPATH": os.pathsep.join(sys.path)}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    there = dict(zip(PROGRAMS, output.split(), strict=True))
    assert there == {name: digest(program) for name, program in PROGRAMS.items()}


@pytest.mark.parametrize(
    ("program", "use"),
    [
        ("f = catalog.hinge()", "f.slope, f.breakpoints, f.is_convex, f.effective(beta=1).expr"),
        ("f = catalog.hinge().effective(beta=2)", "f.modulation, generate(f)(0.5, 1.0)"),
        ("f = generate(catalog.hinge().effective(beta=2))", "f(0.5, 1.0)"),
        ("f = numba.njit(lambda a: a)", "f(1)"),
        ("f = scipy.stats.t(3)", "f.rvs(), f.ppf(0.3), f.var(), f.entropy(), f.expect()"),
        ("f = scipy.stats.poisson(3)", "f.rvs(), f.ppf(0.3), f.moment(5), f.entropy()"),
        ("f = np.eye(2)", "f.flags.writeable = False"),
        ("f = lam**2 + 1", "f.is_positive, hash(f)"),
    ],
)
def test_ignores_what_use_has_cached(program, use):
    assert digest(program) == digest(f"{program}\n{use}")


def test_follows_a_module_made_at_run_time(monkeypatch):
    module = types.ModuleType("made_at_run_time")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    before = fingerprint(module, "module")
    module.scale = 2
    assert fingerprint(module, "module") != before


@pytest.mark.parametrize("opaque", [threading.Lock(), (i for i in range(3))])
def test_refuses_an_opaque_object(opaque):
    def helper():
        return opaque

    with pytest.raises(InputError, match=r"compare f.*(lock|generator)"):
        fingerprint(lambda: helper(), "f")


def test_distinct_random_structures_have_distinct_fingerprints():
    rng = np.random.default_rng(0)
    leaves = [0, 1, 1.0, True, None, "", "1", b"1", "a", "ab"]

    def tree(depth):
        if not depth or rng.random() < 0.3:
            return leaves[rng.integers(len(leaves))]
        children = [tree(depth - 1) for _ in range(rng.integers(3))]
        return [list, tuple, lambda c: dict(enumerate(c))][rng.integers(3)](children)

    trees = [tree(3) for _ in range(1000)]
    pairs = {(repr(value), fingerprint(value, "tree")) for value in trees}
    assert len(pairs) == len({text for text, _ in pairs}) == len({key for _, key in pairs}) > 200
