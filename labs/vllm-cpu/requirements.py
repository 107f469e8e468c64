"""Installs what a vLLM source needs, at the versions that its own tests are locked to.

Run it with the Python to install into, in a folder that has the source's `requirements`.
"""

import compileall
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

WANTED, LOCK = Path("requirements/common.txt"), Path("requirements/test/cpu.txt")
# PyTorch comes from conda-forge, and Triton drives only GPUs.
LEFT_OUT = re.compile("torch(vision|audio|codec)?|triton")


def locked() -> dict[str, tuple[str, set[str]]]:
    """By package: its pin, and the packages and files that ask for it."""
    entries = re.findall(r"^(([\w.-]+)==\S+).*\n((?:[ \t].*\n)*)", LOCK.read_text(), re.MULTILINE)
    return {
        name: (pin, {Path(word).name for word in notes.split()})
        for pin, name, notes in entries
        if not LEFT_OUT.fullmatch(name)
    }


def main() -> None:
    # numba is for drafts from n-grams.
    lock, needed = locked(), {WANTED.name, "numba"}
    while more := {name for name, (_, askers) in lock.items() if askers & needed} - needed:
        needed |= more
    # Old root certificates help nobody.
    pins = [name if name == "certifi" else it[0] for name, it in lock.items() if name in needed]
    # With both lists named, pip refuses a patched requirement that the lock doesn't meet.
    pip = [sys.executable, "-s", "-m", "pip", "install", "--no-deps", "-r", str(WANTED)]
    if failed := subprocess.run(pip + pins, check=False).returncode:
        sys.exit(failed)
    # Some conda packages come without bytecode, and each of vLLM's processes would compile them.
    compileall.compile_dir(sysconfig.get_path("stdlib"), quiet=2, workers=0)


if __name__ == "__main__":
    main()
