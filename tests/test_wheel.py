"""Installed from a wheel or a git URL into a new environment, the package carries its notebooks and its record."""

import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from vaetext.reproduce import find_notebooks

pytestmark = pytest.mark.install
ROOT = Path(__file__).parents[1]
UV = (sys.executable, "-m", "uv")


def run_command(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["VAETEXT_DATA"] = str(cwd / "no corpora")
    process = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, (process.stdout + process.stderr)[-4000:]
    return process.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_reproduces_from_any_directory(source, tmp_path):
    if source == "wheel":
        run_command(*UV, "build", "--wheel", "--out-dir", tmp_path, ROOT, cwd=tmp_path)
    package = next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    run_command(*UV, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    programs = tmp_path / "env/bin"
    constraints = ROOT / "constraints.txt"
    run_command(*UV, "pip", "install", "--python", "env", "--constraint", constraints, package, cwd=tmp_path)
    working_directory = tmp_path / "work"
    working_directory.mkdir()

    output = run_command(programs / "vaetext", "reproduce", "03", "--profile", "smoke", cwd=working_directory)
    assert "Trained here, at smoke: 03_toy1" in output
    assert (working_directory / "output/figures/dissertation/table_08.csv").is_file()
    run_command(programs / "vaetext", "reproduce", "--profile", "recorded", "--out", "again", cwd=working_directory)
    assert sorted(path.name for path in working_directory.glob("again/notebooks/*.ipynb")) == sorted(
        path.name for path in find_notebooks(None)
    )
    scorecard = pd.read_csv(working_directory / "again/figures/scorecard.csv")
    assert scorecard.equals(pd.read_csv(ROOT / "figures/scorecard.csv"))
