"""The tutorial's commands, as they stand on its page."""

import os
import re
import shutil
import subprocess

from support.command import PROGRAM
from support.manifests import ROOT


def test_it_goes_from_a_spreadsheet_to_a_chat(tmp_path, example_model):
    shutil.copy(ROOT / "examples/tickets.csv", tmp_path)
    env = os.environ | {"PATH": f"{PROGRAM.parent}:{os.environ['PATH']}"}

    def run(block):
        command = ["bash", "-euo", "pipefail", "-c", block]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        print(block, done.stdout, done.stderr)
        assert done.returncode == 0
        return done.stdout

    blocks = re.findall("```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S)
    checked, _, _, compared, answered, _ = map(run, blocks)
    assert "[[Team: " in checked
    (first, second), (_, start) = (
        map(float, re.search(rf"(?m)^{name} +(\S+) +(\S+)", compared).groups())
        for name in ("eval loss", "base eval loss")
    )
    assert abs(start - first) < 1e-4
    assert second < first / 4
    assert "The eval rows are the same." in compared
    assert answered.startswith("Team: billing\nPriority: low\n")
    assert not list(tmp_path.glob(".tunewright/runs/*/checkpoints/*"))
