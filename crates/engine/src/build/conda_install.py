"""Create a conda-forge environment: PREFIX CACHE SPEC..."""

import asyncio
import os
import sys
import traceback
from pathlib import Path

from rattler import Config, Gateway, MatchSpec, VirtualPackage, install, solve


async def main(prefix: str, cache: Path, specs: list[str]) -> None:
    records = await solve(
        ["conda-forge"],
        # Plain strings are parsed strictly, which refuses conda's usual name=version=build.
        [MatchSpec(spec, strict=False) for spec in specs],
        gateway=Gateway(cache_dir=cache / "rattler-index"),
        virtual_packages=VirtualPackage.detect(),
    )
    await install(
        records,
        target_prefix=prefix,
        cache_dir=cache / "rattler",
        show_progress=False,
        # With hard links, damage to the environment would reach the package that it is made from.
        config=Config.from_toml("allow-hard-links = false"),
    )


status = 0
try:
    asyncio.run(main(sys.argv[1], Path(sys.argv[2]), sys.argv[3:]))
except Exception:
    traceback.print_exc()
    status = 1
# The thread of rattler's that reported the result may still be inside Python, and nothing can join
# it. Shutting the interpreter down under it aborts the process, so this leaves without doing so.
sys.stdout.flush()
sys.stderr.flush()
os._exit(status)
