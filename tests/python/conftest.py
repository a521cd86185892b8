import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def shell(tmp_path_factory):
    """Runs a command in a scratch folder, with the release binary on the path."""
    folder = tmp_path_factory.mktemp("results")
    environment = {**os.environ, "REPO": str(ROOT), "PATH": f"{ROOT}/target/release:{os.environ['PATH']}"}

    def run(command):
        ended = subprocess.run(command, shell=True, cwd=folder, env=environment, capture_output=True, text=True)
        assert ended.returncode == 0, ended.stderr
        return ended.stdout

    run.folder = folder
    return run
