"""A remote client and the daemon share these constants for transferring a submit's files."""

from broker.model.units import MIB

REMOTE_DIRECTORY = ".broker-remote"  # Uploads are unpacked under this name in the user's home at the gateway.
CHUNK_BYTES = 4 * MIB  # One request carries this much of an archive.
MAX_FILES = 200_000
