"""Install vLLM's Python package and its kernels in a folder meant for PYTHONPATH."""

import argparse
import hashlib
import py_compile
import re
import shutil
import subprocess
import sys
from importlib.util import cache_from_source
from pathlib import Path

BYTECODE_CACHE = Path("bytecode")

# vLLM imports one of three libraries, by the host's instruction set. AVX2 code serves for all.
KERNEL_ALIASES = ("_C_AVX2.abi3.so", "_C_AVX512.abi3.so")


def install_bytecode(module: Path, name: Path) -> None:
    """Compile a module, or reuse an earlier build's result: the engine then starts sooner."""
    digest = hashlib.sha256(bytes(name) + b"\0" + module.read_bytes()).hexdigest()
    cached = BYTECODE_CACHE / digest
    if not cached.exists():
        py_compile.compile(
            str(module),
            cfile=str(cached),
            dfile=str(name),
            doraise=True,
            invalidation_mode=py_compile.PycInvalidationMode.CHECKED_HASH,
        )
    target = Path(cache_from_source(str(module)))
    target.parent.mkdir(exist_ok=True)
    shutil.copyfile(cached, target)


def install_triton(source: Path, prefix: Path) -> None:
    """From 0.34 on, vLLM starts on x86 only with Triton's CPU fork, which no package index has."""
    if "requires Triton" not in (source / "vllm/platforms/cpu.py").read_text():
        return
    lines = (source / "requirements/cpu.txt").read_text().splitlines()
    wheels = [line for line in lines if line.startswith("triton ")]
    pip = [sys.executable, "-s", "-m", "pip", "install", "--no-deps", "--retries", "1"]
    if subprocess.run([*pip, "--target", str(prefix), *wheels], check=False).returncode:
        sys.exit(
            "this vLLM needs the triton-cpu wheel of requirements/cpu.txt; 0.33 is the last without"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("kernels", type=Path)
    parser.add_argument("prefix", type=Path)
    args = parser.parse_args()

    install_triton(args.source, args.prefix)
    package = args.prefix / "vllm"
    shutil.copytree(args.source / "vllm", package)
    # vLLM reads its version and its plugins from the source distribution's metadata.
    shutil.copytree(args.source / "vllm.egg-info", args.prefix / "vllm.egg-info")
    # Before 0.28, vLLM knows that it is a build for the CPU only by its version.
    metadata = args.prefix / "vllm.egg-info/PKG-INFO"
    metadata.write_bytes(re.sub(rb"(?m)^(Version: [^+\s]+)$", rb"\1+cpu", metadata.read_bytes()))
    for module in sorted(package.rglob("*.py")):
        install_bytecode(module, module.relative_to(args.prefix))

    shutil.copy(args.kernels, package / args.kernels.name)
    for alias in KERNEL_ALIASES:
        (package / alias).symlink_to(args.kernels.name)


if __name__ == "__main__":
    main()
