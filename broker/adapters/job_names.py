"""Name native jobs so that people can read them, and broker still finds their tokens.

A name is `LABEL-TOKEN` and a checksum of the label. A job's script may build another job's name from its own,
and the checksum keeps that job from being taken for broker's.
"""

import re
import unicodedata
from collections.abc import Collection
from zlib import crc32

from msgspec.structs import replace

from broker.model.native import NativeJob

_LONGEST_TITLE = 32
_NAME = re.compile(r"(?P<label>.+)-(?P<token>[A-Za-z][A-Za-z0-9]*)(?P<checksum>[0-9a-f]{4})")


def label_for(title: str, numbers: Collection[int]) -> str:
    """Return text such as `train-12`. It has no dot, since some versions of PBS Pro refuse one."""
    unaccented = (each for each in unicodedata.normalize("NFKD", title) if not unicodedata.combining(each))
    words = re.sub(r"[^A-Za-z0-9_-]+", "_", "".join(unaccented))[:_LONGEST_TITLE].strip("_-")
    if not words[:1].isalpha():  # Grid Engine and PBS refuse a name that starts with a digit.
        words = f"job_{words}".rstrip("_")
    if len(numbers) > 1:
        return f"{words}-{min(numbers)}to{max(numbers)}"
    return "-".join(map(str, (words, *numbers)))


def native_name(label: str, token: str) -> str:
    return f"{label}-{token}{_checksum(label)}" if label else token


def with_token_as_name(job: NativeJob) -> NativeJob:
    """A job that is named by its bare token, or is not broker's, stays as it is."""
    parts = _NAME.fullmatch(job.name)
    if not parts or parts["checksum"] != _checksum(parts["label"]):
        return job
    return replace(job, name=parts["token"])


def _checksum(label: str) -> str:
    return f"{crc32(label.encode(errors='replace')) & 0xFFFF:04x}"
