import os
import subprocess
import sys

SCRIPT = """
import gc
import sys

from silvics.ensembles.kernels import kernel


@kernel(inner=True)
def doubled(number):
    return 2 * number


@kernel
def odd(number):
    return doubled(number) + 1


print("ready", flush=True)
sys.stdin.read()
print(odd(20), len(odd.stats.cache_misses), gc.isenabled())
"""


def run_together(folder, cache, count):
    (script := folder / "script.py").write_text(SCRIPT)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    options = {"env": os.environ | {"NUMBA_CACHE_DIR": str(cache)}, "text": True, **pipes}
    processes = [subprocess.Popen([sys.executable, script], **options) for _ in range(count)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()
        process.stdin = None
    return [process.communicate(timeout=120) for process in processes]


def test_processes_that_start_together_compile_once_and_later_ones_say_nothing(tmp_path):
    first = run_together(tmp_path, tmp_path, 2)
    assert sorted(out for out, _ in first) == ["41 0 True\n", "41 1 True\n"]
    assert "Compiling kernels" in max(first)[1]
    assert run_together(tmp_path, tmp_path, 1) == [("41 0 True\n", "")]


def test_a_kernel_runs_where_nothing_can_be_written(tmp_path):
    (tmp_path / "file").touch()
    assert run_together(tmp_path, tmp_path / "file", 1)[0][0] == "41 1 True\n"
