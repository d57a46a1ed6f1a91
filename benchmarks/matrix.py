"""Silvics beside its peers on every shape of work, with median times, peak memory and test loss.

    python benchmarks/matrix.py [--quick] [--seed N] [PATTERN]...

A pattern picks cells by `section/name`, as in 'boosting/*' or '*/sparse'. The tables are printed, and written with a
chart and every figure to `build/matrix`. docs/performance.md gives the method.
"""

import argparse
import json
import secrets
import time
from fnmatch import fnmatch
from pathlib import Path

from cells import page
from cells.aims import AIMS
from cells.catalogue import cells
from cells.in_process import warm_up
from cells.track import Track

OUTPUT = Path(__file__).resolve().parents[1] / "build" / "matrix"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", metavar="PATTERN", default=["*"])
    parser.add_argument("--quick", action="store_true", help="Run the cells that fit in ten minutes.")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="Of the drawn shapes. Default: new.")
    options = parser.parse_args()
    chosen = [
        cell
        for cell in cells(options.seed)
        if (cell.quick or not options.quick)
        and any(fnmatch(f"{cell.section}/{cell.name}", p) for p in options.patterns)
    ]
    if not chosen:
        parser.error(f"No cell matches. The sections are {', '.join(AIMS)}.")
    print(f"{len(chosen)} cells, --seed {options.seed}", flush=True)
    OUTPUT.mkdir(parents=True, exist_ok=True)
    track, results = Track(warm_up), []
    for cell in chosen:
        began = time.monotonic()
        figures = track.race(cell.rivals, tuple(AIMS[cell.section].floors), cell.barred)
        results.append(page.Result(cell.section, cell.name, cell.work, figures))
        print(page.line(results[-1]), f"{time.monotonic() - began:.0f} s", flush=True)
        (OUTPUT / "figures.json").write_text(json.dumps(results))
    track.close()
    (OUTPUT / "matrix.md").write_text(tables := page.markdown(results))
    page.chart(results, OUTPUT / "matrix.svg")
    print(f"\n{tables}")


if __name__ == "__main__":
    main()
