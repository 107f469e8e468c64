"""Create a conda-forge environment: PREFIX CACHE SPEC..."""

import asyncio
import sys
from pathlib import Path

from rattler import VirtualPackage, install, solve


async def main(prefix: str, cache: str, specs: list[str]) -> None:
    records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
    await install(
        records,
        target_prefix=prefix,
        cache_dir=Path(cache) / "rattler",
        show_progress=False,
    )


asyncio.run(main(sys.argv[1], sys.argv[2], sys.argv[3:]))
