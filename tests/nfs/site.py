"""The lab's site on real NFS. Its login node and its compute node are two clients of one server."""

import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.lab import lab


@contextmanager
def guest_directory():
    """A directory that has the same path in the guest, where it is not on NFS."""
    assert (lab.LAB_DIR / "nfs/ready").exists(), "the NFS site is not running; run tests/nfs/setup-full.sh"
    directory = Path(tempfile.mkdtemp(prefix="test-", dir=lab.LAB_DIR / "nfs/files/shared"))
    directory.chmod(0o777)
    try:
        yield directory
    finally:
        lab.ssh("nfs", f"rm -rf {directory.name}")
        shutil.rmtree(directory)


def nfs_site(shared, **keys):
    """`shared` is from `guest_directory`. The guest is slow, so it keeps the default `grace`."""
    spool = f"/users/{lab.ACCOUNT}/{shared.name}"
    return {**lab.site_values("nfs"), "spool": spool, "poll": "5s", **keys}


def ledger(path):
    """A file that jobs append to. One that the guest made would belong to root."""
    path.touch()
    path.chmod(0o666)
    return path


def in_spool(site, *patterns):
    """The paths that match, as the site's login node sees them."""
    return lab.ssh(site["host"], f"cd {site['spool']} && ls -d {' '.join(patterns)}").stdout.split()


def is_clean(site):
    names = {Path(path).name for path in in_spool(site, "*/*", "*/inbox/*")}
    return "inbox" in names and all(
        name in ("inbox", "cache") or name.startswith("format-") for name in names
    )
