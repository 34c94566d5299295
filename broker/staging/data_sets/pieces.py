"""Divides a data set into pieces, each of which is sent, verified and recorded on its own."""

from collections.abc import Iterable, Iterator, Sequence

from blake3 import blake3
from msgspec import Struct, msgpack

from broker.model.units import KIB, MIB
from broker.staging.store.manifest import Kind

PIECE_BYTES = 64 * MIB  # A cut costs at most this much, and other transfers get their turn this often.
NAME_BYTES = 64 * KIB  # The names of one piece must fit into the arguments of one command.


class Item(Struct, gc=False):
    """A file, directory or link. Names are bytes, because they need not be UTF-8."""

    name: bytes  # The data set itself has the empty name.
    kind: Kind
    mode: int
    size: int
    mtime_ns: int
    origin: bytes = b""  # At the gateway, this is a file's real path or a link's target.


class Piece(Struct):
    """A piece is a range of one file, or else several whole files or links in a tar archive."""

    items: Sequence[Item]
    size: int
    offset: int | None = None

    @property
    def kind(self) -> Kind:
        return self.items[0].kind

    @property
    def key(self) -> str:
        """The key changes if one of the files does."""
        files = [(each.name, each.mode, each.size, each.mtime_ns) for each in self.items]
        return blake3(msgpack.encode((self.offset, self.size, files))).hexdigest(12)


def pieces_of(items: Sequence[Item]) -> dict[str, Piece]:
    """Return the pieces by their keys. Links come last, so that no file is written through one."""
    pieces, small = [], []
    for item in (each for each in items if each.kind is Kind.FILE):
        if item.size <= PIECE_BYTES and item.name:
            small.append(item)
            continue
        for offset in range(0, item.size or 1, PIECE_BYTES):
            pieces.append(Piece([item], min(item.size - offset, PIECE_BYTES), offset))
    for batch in (*batches(small), *batches(each for each in items if each.kind is Kind.LINK)):
        pieces.append(Piece(batch, sum(each.size for each in batch)))
    return {piece.key: piece for piece in pieces}


def batches(items: Iterable[Item]) -> Iterator[list[Item]]:
    batch: list[Item] = []
    size = names = 0
    for item in items:
        if batch and (size + item.size > PIECE_BYTES or names > NAME_BYTES):
            yield batch
            batch, size, names = [], 0, 0
        batch.append(item)
        size, names = size + item.size, names + len(item.name) + 16
    if batch:
        yield batch
