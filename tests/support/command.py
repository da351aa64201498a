import json
import subprocess
import sys
from pathlib import Path

PROGRAM = Path(sys.executable).with_name("tunewright")


def write_manifest(folder, *documents):
    path = folder / "job.yaml"
    path.write_text("\n---\n".join(map(json.dumps, documents)))
    return path


def run_command(folder, manifest="job.yaml", program=PROGRAM):
    return [program, "run", "-f", folder / manifest, "--workdir", folder / "work", "-o", "json"]


def run_locally(folder, *documents, exit_code=0, every=False, program=PROGRAM):
    """Runs the real command, and returns the first resource's status, or `every` one."""
    write_manifest(folder, *documents)
    command = run_command(folder, program=program)
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert (done.returncode, bool(done.stdout)) == (exit_code, True), done.stderr
    listing = json.loads(done.stdout)
    assert listing["kind"] == "List"
    statuses = [item["status"] for item in listing["items"]]
    return statuses if every else statuses[0]
