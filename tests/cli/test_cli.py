"""The command's output, options and errors."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from numerics import Teacher, learning_curve, simulate
from numerics.cli import main
from theory import catalog

SMALL = ["--dim", "40", "--runs", "24", "--alphas", "1", "2"]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    def call(*arguments):
        try:
            status = main(arguments)
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return call


def table(output):
    rows = output[output.index(" alpha ") :].split("\n\n")[0].splitlines()
    return dict(zip(rows[0].split(), np.loadtxt(rows[1:], ndmin=2).T, strict=True))


def test_without_arguments_it_checks_equation_21():
    command = Path(sys.executable).with_name("equilearn")
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run([command], capture_output=True, text=True, check=True, env=environment)
    assert "F(t, x) = phi(t/sqrt(x))/(sqrt(x)*Phi(t/sqrt(x)))" in done.stdout
    assert table(done.stdout)["theory"][:4] == pytest.approx(
        [0.25533, 0.17864, 0.09333, 0.05224], 5e-4
    )
    assert "They agree" in " ".join(done.stdout.split())
    assert not done.stderr
    assert Path("equilearn.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("name", catalog.POTENTIALS)
def test_every_potential_works_with_its_defaults(run, name):
    status, output, _ = run(name, *SMALL, "--output", "figure.svg")
    assert status == 0
    assert np.abs(table(output)["z"]).max() < 5  # Student's law for 24 runs, at 26 points


def test_each_option_reaches_the_simulation(run):
    options = "--kappa 0.5 --beta inf --covariance scalar --ridge 2 --initial-norm 0.3 --flip 0.1"
    others = "--noise 0.2 --seed 7 --output curve.PDF"
    status, output, _ = run("adatron", *SMALL, *options.split(), *others.split())
    direct = simulate(
        catalog.adatron(0.5).effective(beta=np.inf),
        [1, 2],
        teacher=Teacher(flip=0.1, noise=0.2),
        covariance="scalar",
        ridge=2,
        initial_norm=0.3,
        dim=40,
        runs=24,
        seed=7,
    )
    assert status == 0
    assert table(output)["N=40"] == pytest.approx(direct.error, abs=5e-5)
    assert "lam_0(t, x)" in output
    assert Path("curve.PDF").read_bytes().startswith(b"%PDF")


def test_finite_size_bias_is_removed(run):
    columns = table(
        run("--covariance", "scalar", "--alphas", "10", "--runs", "3000", "--dim", "40")[1]
    )
    assert abs(columns["N=20"] - columns["theory"]) > 2 * columns["stderr"]
    assert abs(columns["z"]) < 4


def test_a_theory_of_other_settings_gets_no_verdict(run, monkeypatch):
    def scalar_curve(*arguments, **options):
        return learning_curve(*arguments, **options | {"covariance": "scalar"})

    monkeypatch.setattr("numerics.learning_curve", scalar_curve)
    status, output, _ = run("--alphas", "20", "--dim", "40")
    assert status == 4
    assert "differ in covariance" in " ".join(output.split())


def test_the_status_shows_disagreement(run):
    options = "hinge --covariance scalar --dim 4 --alphas 1 5 20 --runs 4000"
    status, output, _ = run(*options.split())
    assert status == 3
    assert "DISAGREE" in output
    assert Path("equilearn.png").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("hinje", "choose from"),
        ("print(1)", "choose from"),
        ("--beta 1+1", "positive number or inf"),
        ("--beta nan", "positive number or inf"),
        ("--beta 0", "positive number or inf"),
        ("--dim 3", "at least 4"),
        ("--runs 1", "at least 2"),
        ("--alphas inf", "finite positive"),
        ("--alphas 0.1 0.5 --dim 50", "2.5 examples at N = 25"),
        ("--flip 0.7", "flip must be"),
        ("logistic --kappa 1", "logistic has no --kappa"),
        ("probit --width 0", "width must be positive"),
        ("--output figure.txt", "ending in .png"),
        ("--output absent/figure.png", "Cannot write"),
    ],
)
def test_bad_options_fail_before_any_work(run, arguments, message):
    status, output, errors = run(*arguments.split())
    assert (status, output) == (2, "")
    assert message in errors
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ("--dim 10000000", "--covariance scalar"),
        ("hinge --beta inf", "--covariance scalar"),
        ("rosenblatt --beta inf --covariance scalar", "--initial-norm 1"),
        ("--flip 0.2 --covariance scalar", "step"),
    ],
)
def test_a_failure_names_its_remedy_and_spares_an_earlier_figure(run, arguments, remedy):
    Path("equilearn.png").write_text("earlier")
    status, _, errors = run(*arguments.split())
    assert status in (1, 2)
    assert remedy in errors
    assert "on_failure" not in errors
    assert Path("equilearn.png").read_text() == "earlier"
