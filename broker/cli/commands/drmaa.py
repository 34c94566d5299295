"""`broker drmaa` builds the libraries for DRMAA programs and prints their paths."""

from broker.cli.command import Args, command
from broker.drmaa.building import DRMAA_1, DRMAA_2, jar_path, library_path


@command(examples=["drmaa lib"])
def drmaa_lib(_: Args) -> None:
    """Print the path of the DRMAA 1.0 C library, building it on first use. drmaa.h lies beside it.

    Python programs find it through: export DRMAA_LIBRARY_PATH=$(broker drmaa lib)
    """
    print(library_path(DRMAA_1))


@command(examples=["drmaa lib2"])
def drmaa_lib2(_: Args) -> None:
    """Print the path of the DRMAA 2 C library, building it on first use. drmaa2.h lies beside it."""
    print(library_path(DRMAA_2))


@command(examples=["drmaa jar"])
def drmaa_jar(_: Args) -> None:
    """Print the path of the DRMAA 1.0 Java library, building it on first use. Put it on the class path."""
    print(jar_path())
