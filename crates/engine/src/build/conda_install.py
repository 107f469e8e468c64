"""Create a conda-forge environment: PREFIX CACHE SPEC...

With --versions for PREFIX, list those of a package.
"""

import asyncio
import os
import sys
import traceback
from pathlib import Path

from rattler import Config, Gateway, MatchSpec, Platform, VirtualPackage, install, solve


async def main(prefix: str, cache: Path, specs: list[str]) -> None:
    gateway = Gateway(cache_dir=cache / "rattler-index")
    if prefix == "--versions":
        platforms = [str(Platform.current()), "noarch"]
        found = await gateway.query(["conda-forge"], platforms, specs, recursive=False)
        versions = sorted(record.version for records in found for record in records)
        for version in dict.fromkeys(map(str, versions)):
            print("version", version)
        return
    records = await solve(
        ["conda-forge"],
        # Plain strings are parsed strictly, which refuses conda's usual name=version=build.
        [MatchSpec(spec, strict=False) for spec in specs],
        gateway=gateway,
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
