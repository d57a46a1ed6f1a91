import subprocess
import sys
from pathlib import Path


def test_a_few_runs_with_random_faults():
    script = Path(__file__).parents[3] / "benchmarks" / "chaos.py"
    done = subprocess.run([sys.executable, script, "--runs", "4"], capture_output=True, text=True)
    assert "4 of 4 models are the undisturbed one" in done.stdout, done.stderr
