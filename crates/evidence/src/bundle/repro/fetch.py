"""The parts of getting a source or a model that are awkward in sh. lib.sh calls them by name."""

from __future__ import annotations

import filecmp
import hashlib
import html
import json
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote, urljoin, urlsplit


def output_of(*argv: str, stdin: str = "") -> str:
    env = {**os.environ, "COLUMNS": "1000"}
    return subprocess.run(
        argv, input=stdin, stdout=subprocess.PIPE, text=True, check=True, env=env
    ).stdout


def get(url: str, token: str | None = None) -> tuple[str, str]:
    """The page, and its address after redirects."""
    options = ["--fail", "--location", "--silent", "--show-error", "--header", "@-"]
    header = f"Authorization: Bearer {token}\n" if token else ""
    text = output_of("curl", *options, "-w", r"\n%{url_effective}", "--url", url, stdin=header)
    page, _, address = text.rpartition("\n")
    return page, address


def pip_index() -> str:
    if "PIP_INDEX_URL" in os.environ:
        return os.environ["PIP_INDEX_URL"]
    pip = [sys.executable, "-m", "pip"]
    usage = output_of(*pip, "download", "--help")
    shown = re.search(r"--index-url <url>.*?\(default:?\s+(\S+?)\)", usage, re.DOTALL)
    if shown and "****" not in shown[1]:
        return shown[1]
    return output_of(*pip, "config", "get", "global.index-url").strip()


def sdist(requirement: str) -> None:
    """Prints the archive's address. `pip download` would run its build backend."""

    def normal(name: str) -> str:
        return re.sub(r"[-_.]+", "-", name.strip().lower())

    name, _, version = requirement.partition("==")
    page, address = get(f"{pip_index().rstrip('/')}/{normal(name)}/")
    wanted = [normal(f"{name.strip()}-{version.strip()}{end}") for end in (".tar.gz", ".zip")]
    for link in re.findall(r"""href=["']([^"']+)""", page):
        url = urljoin(address, html.unescape(link))
        if normal(urlsplit(url).path.rpartition("/")[2]) in wanted:
            print(url)
            return
    sys.exit(f"repro: {requirement} has no source distribution")


def weights(repository: str, revision: str) -> None:
    """Prints the names of a repository's weights and settings."""
    endpoint = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
    url = f"{endpoint}/api/models/{repository}/revision/{quote(revision, safe='')}"
    for file in json.loads(get(url, os.environ.get("HF_TOKEN"))[0])["siblings"]:
        if re.fullmatch(r"[^/]+\.(safetensors|json|txt|model|jinja)", file["rfilename"]):
            print(file["rfilename"])


def sha256(file: str) -> None:
    digest = hashlib.sha256()
    with open(file, "rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    print(digest.hexdigest())


def top(unpacked: str, subdir: str) -> None:
    """Prints where `subdir` is. A single folder around everything doesn't count."""
    entries = list(Path(unpacked).iterdir())
    for root in (entries if len(entries) == 1 else []) + [Path(unpacked)]:
        if (root / subdir).is_dir():
            print(root / subdir)
            return
    sys.exit(f"repro: the archive has no folder {subdir}")


def files_in(root: Path) -> set[Path]:
    found: set[Path] = set()
    for folder, folders, files in os.walk(root):
        links = [name for name in folders if Path(folder, name).is_symlink()]
        folders[:] = [name for name in folders if name not in (".git", "__pycache__")]
        found.update(Path(folder, name).relative_to(root) for name in files + links)
    return found


def working_files(root: Path) -> set[Path]:
    """In a checkout, the files that git tracks or would track."""
    if not (root / ".git").exists():
        return files_in(root)
    listing = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    found: set[Path] = set()
    for name in filter(None, output_of("git", "-C", str(root), *listing).split("\0")):
        if (root / name).is_symlink() or (root / name).is_file():
            found.add(Path(name))
        elif (root / name).is_dir():
            found.update(name / inner for inner in working_files(root / name))
    return found


def copy(checkout: str, to: str, work: str) -> None:
    root, own = Path(checkout).resolve(), Path(work).resolve()
    os.makedirs(to)
    for name in working_files(root):
        if own not in (root / name).parents or own in root.parents:
            (to / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(root / name, to / name, follow_symlinks=False)


def is_same(a: Path, b: Path) -> bool:
    if a.is_symlink() or b.is_symlink():
        return a.is_symlink() and b.is_symlink() and os.readlink(a) == os.readlink(b)
    return os.access(a, os.X_OK) == os.access(b, os.X_OK) and filecmp.cmp(a, b, shallow=False)


def update(fresh: str, source: str) -> None:
    """Makes `source` equal to `fresh`. A file gets a new time exactly when its content changes."""
    wanted, present = files_in(Path(fresh)), files_in(Path(source))
    for name in present - wanted:
        (source / name).unlink()
    for name in wanted:
        if name not in present or not is_same(fresh / name, source / name):
            if (source / name).is_dir() and not (source / name).is_symlink():
                shutil.rmtree(source / name)
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            os.replace(fresh / name, source / name)
            os.utime(source / name, follow_symlinks=False)


def read_diff(file: str) -> bytes:
    """A patch as it was before an editor changed its encoding or line ends."""
    data = Path(file).read_bytes()
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        data = data.decode("utf-16").encode()
    if data.count(b"\n") == data.count(b"\r\n"):
        data = data.replace(b"\r\n", b"\n")
    data = re.sub(rb"\A\xef\xbb\xbf", b"", data)
    return data if data.endswith(b"\n") else data + b"\n"


def diff(file: str) -> None:
    sys.stdout.buffer.write(read_diff(file))


def level(file: str) -> None:
    """Prints how many leading folders the diff's paths have: `a/` and `b/`, or none."""
    pairs = re.findall(rb"^--- ([^\t\n]*).*\n\+\+\+ ([^\t\n]*)", read_diff(file), re.MULTILINE)
    print(0 if any(old == new for old, new in pairs) else 1)


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])


def port() -> None:
    print(free_port())


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
