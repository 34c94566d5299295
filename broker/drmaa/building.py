"""Build a binding on its first use, into a cache that is keyed by all that goes into it."""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from broker.model.errors import UnavailableError

_HERE = Path(__file__).parent
_FLAGS = ("-std=gnu11", "-D_GNU_SOURCE", "-O2", "-Wall", "-fPIC", "-shared", "-pthread", "-Wl,-z,defs")


class Library(NamedTuple):
    """A C library is built from c/`directory` and the shared transport in c/wire."""

    name: str  # This names the header, and the library for -l.
    directory: str
    soname: str
    exports: str


DRMAA_1 = Library("drmaa", "drmaa1", "libdrmaa.so.1.0", "drmaa_*")
DRMAA_2 = Library("drmaa2", "drmaa2", "libdrmaa2.so", "drmaa2_*; DRMAA2_*; uge_*")


def library_path(library: Library) -> Path:
    """Return the built library's path. Its header lies beside it."""
    sources = [_HERE / "c" / "wire", _HERE / "c" / library.directory]
    return _cached(library.name, sources, lambda directory: build_library(library, directory))


def jar_path() -> Path:
    from broker.drmaa.java.build import build_jar

    return _cached("jar", [_HERE / "java"], lambda directory: Path(build_jar(str(directory))))


def build_library(library: Library, directory: Path, extra_flags: Sequence[str] = ()) -> Path:
    own, built = _HERE / "c" / library.directory, directory / library.soname
    compiler = shlex.split(os.environ.get("CC", "")) or ["cc"]
    if not shutil.which(compiler[0]):
        raise UnavailableError(
            f"{library.soname} needs a C compiler, and there is no `{compiler[0]}` on PATH; "
            "install gcc or clang, or set CC"
        )
    with tempfile.TemporaryDirectory(dir=directory) as scratch:
        exports, python = Path(scratch, "exports"), Path(scratch, "python.c")
        exports.write_text(f"{{ global: {library.exports}; local: *; }};\n")
        path_in_octal = "".join(f"\\{byte:03o}" for byte in os.fsencode(sys.executable))
        python.write_text(f'const char broker_python[] = "{path_in_octal}";\n')
        sources = sorted([*(_HERE / "c" / "wire").glob("*.c"), *own.glob("*.c"), python])
        linking = [f"-Wl,-soname,{library.soname}", "-Xlinker", f"--version-script={exports}"]
        linking.append("-Wl,-z,nodelete")  # The library's event thread may outlive dlclose.
        command = [*compiler, *_FLAGS, *extra_flags, *linking, "-o", str(built), *map(str, sources)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise UnavailableError(
            f"`{compiler[0]}` could not build {library.soname}; check that the C library's headers "
            f"(libc6-dev or glibc-devel) are installed. It said:\n{done.stderr.strip()[-2000:]}"
        )
    for header in own.glob(f"{library.name}*.h"):
        shutil.copyfile(header, directory / header.name)
    for alias in {f"lib{library.name}.so", library.soname.removesuffix(".0")} - {library.soname}:
        (directory / alias).symlink_to(library.soname)
    return built


def _cached(name: str, sources: Sequence[Path], build: Callable[[Path], Path]) -> Path:
    """An entry is renamed into place when it is complete, so concurrent builds are safe."""
    entry = _cache() / f"{name}-{_digest(sources)}"
    if not (entry / "product").exists():
        entry.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=entry.parent) as scratch:
            (fresh := Path(scratch, "entry")).mkdir()
            (fresh / "product").symlink_to(build(fresh).relative_to(fresh))
            if entry.exists() and not (entry / "product").exists():
                shutil.rmtree(entry, ignore_errors=True)  # A cache cleaner has half emptied the entry.
            try:
                fresh.rename(entry)
            except OSError:
                if not (entry / "product").exists():
                    raise
    return entry / (entry / "product").readlink()


def _cache() -> Path:
    if home := os.environ.get("BROKER_HOME"):
        return Path(home).expanduser().absolute() / "cache"
    base = os.environ.get("XDG_CACHE_HOME", "")
    return Path(base if os.path.isabs(base) else Path.home() / ".cache", "broker")


def _digest(sources: Sequence[Path]) -> str:
    """The machine's kind is hashed too, because different kinds of machine may share a home directory."""
    digest = hashlib.sha256(repr((sys.executable, platform.machine(), platform.libc_ver())).encode())
    files = [path for source in sources for path in sorted(source.rglob("*")) if path.is_file()]
    for path in (Path(__file__), *files):
        if path.suffix != ".pyc":
            digest.update(repr((str(path.relative_to(_HERE)), path.read_bytes())).encode())
    return digest.hexdigest()[:16]
