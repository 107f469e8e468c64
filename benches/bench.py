"""Measures speed and memory beside what they are compared with: bench.py BINARY [NAME...]"""

import os
import sys
import tempfile

import aim
import comparisons
import hunts
import runs


def main() -> None:
    every = runs.ALL + hunts.ALL + aim.ALL + comparisons.ALL
    known = {bench.__name__: bench for bench in every}
    if unknown := set(sys.argv[2:]) - set(known):
        sys.exit(f"unknown: {', '.join(unknown)}; there are: {', '.join(known)}")
    print("| what | measured |\n|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in sys.argv[2:] or known:
            known[name]()


if __name__ == "__main__":
    main()
