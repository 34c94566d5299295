"""Luggage is the files of one submit from a remote client. This is what both ends agree on."""

from broker.model.units import MIB

SHELF = ".broker-remote"  # in the user's home at the gateway
PIECE = 4 * MIB  # of an archive, in one request
MAX_FILES = 200_000
