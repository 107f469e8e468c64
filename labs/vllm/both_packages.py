"""Prints a folder that holds both vllm and vllm_gaudi, which a fix may edit together."""

import importlib.util
import tempfile
from pathlib import Path


def folder_of(package: str) -> Path | None:
    spec = importlib.util.find_spec(package)
    return Path(spec.origin).parent if spec and spec.origin else None


def main() -> None:
    plugin, engine = folder_of("vllm_gaudi"), folder_of("vllm")
    if plugin is None:
        raise SystemExit("this image has no vllm_gaudi")
    if engine is None or engine.parent == plugin.parent:
        print(plugin.parent)
        return
    # An editable install leaves the plugin in its checkout.
    root = Path(tempfile.mkdtemp())
    for entry in plugin.parent.iterdir():
        if entry.name != "vllm":
            (root / entry.name).symlink_to(entry)
    (root / "vllm").symlink_to(engine)
    print(root)


main()
