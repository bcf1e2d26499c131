import os
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from seqfactor.cli import main

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def cube():
    """Rank 1, with a last cell of 60."""
    return np.einsum("i,j,k->ijk", [1.0, 2, 3], [1.0, 2, 4], [2.0, 3, 5])


@pytest.fixture(scope="session")
def public_data():
    """Public data sets that cannot be shipped. Tests that use them skip without the folder."""
    default = Path(__file__).resolve().parents[2] / "shared" / "data"
    folder = Path(os.environ.get("SEQFACTOR_DATA", default))
    if not folder.is_dir():
        pytest.skip("set SEQFACTOR_DATA to the folder of public data sets")
    return folder


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Run a command in a scratch folder. Gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["seqfactor", *map(str, words)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return run
