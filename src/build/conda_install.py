"""Create a conda-forge environment: PREFIX CACHE SPEC..."""

import asyncio
import sys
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


asyncio.run(main(sys.argv[1], Path(sys.argv[2]), sys.argv[3:]))
