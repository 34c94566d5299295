"""The checksum of POSIX's `cksum`, which every site has."""

import zlib

# zlib uses the same polynomial with the bits in the opposite order.
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class Cksum:
    def __init__(self) -> None:
        self._crc, self._size = 0xFFFFFFFF, 0

    def update(self, data: bytes) -> None:
        self._crc, self._size = zlib.crc32(data.translate(_MIRRORED), self._crc), self._size + len(data)

    def __str__(self) -> str:
        length = self._size.to_bytes((self._size.bit_length() + 7) // 8, "little")
        crc = zlib.crc32(length.translate(_MIRRORED), self._crc)
        return f"{int(f'{crc:032b}'[::-1], 2)} {self._size}"
