"""A job's directory as a stack of layers, one for each input. Jobs with a common input share its layer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePosixPath
from posixpath import dirname, join, normpath

from msgspec.structs import replace as with_fields

from broker.model.validation import leaves_directory
from broker.staging.store.manifest import Entry, Kind, below

FEW_ENTRIES = 64
IMPLIED = Entry("", Kind.DIRECTORY, 0o755, 0, 0)  # a directory that exists only because a file is in it


@dataclass(eq=False)
class Layer:
    root: str  # the directory of the attempt that it goes into, such as `work`
    top: str  # the input's path under the root
    entries: list[Entry]
    source_key: str = ""  # how the site's cache and placement know the input
    keeps_place: bool = False  # True if its results go back to the paths that it was read from
    is_late: bool = False
    is_resumed: bool = False  # True if an earlier attempt wrote it, so that it counts as the job's work
    texts: dict[bytes, bytes] = field(default_factory=dict)  # contents given as text, by digest

    @cached_property
    def by_name(self) -> dict[str, Entry]:
        """Map paths under the root to entries, including the directories that those paths imply."""
        named = {below(self.top, each.name): each for each in self.entries}
        for directory in {name.rpartition("/")[0] for name in named}:
            while directory and directory not in named:
                named[directory] = IMPLIED
                directory = directory.rpartition("/")[0]
        return named

    @cached_property
    def size(self) -> int:
        return sum(each.size for each in self.entries)


class LayerStacker:
    """A later layer hides what an earlier one has under the same name. Equal results are the same objects."""

    def __init__(self) -> None:
        self._clashes: dict[tuple[Layer, Layer], set[str]] = {}
        self._trimmed: dict[tuple[Layer, frozenset[str]], Layer] = {}

    def disjoint(self, layers: list[Layer]) -> list[Layer]:
        """Return the same files in layers that can be unpacked in any order. All must have one root."""
        visible: list[Layer] = []
        small: dict[str, Entry] = {}  # the entries of the later layers that have only a few
        large: list[Layer] = []
        for layer in reversed(list(_through_links(layers))):
            hidden = _clashes(layer.by_name, small) if small else set()
            for other in large:
                if (layer, other) not in self._clashes:
                    self._clashes[layer, other] = _clashes(layer.by_name, other.by_name)
                hidden |= self._clashes[layer, other]
            visible.append(layer := self._without(layer, frozenset(hidden)) if hidden else layer)
            if len(layer.entries) >= FEW_ENTRIES:
                large.append(layer)
            elif len(visible) < len(layers):
                small |= layer.by_name
        return [layer for layer in reversed(visible) if layer.entries]

    def _without(self, layer: Layer, hidden: frozenset[str]) -> Layer:
        if (layer, hidden) not in self._trimmed:
            directories = tuple(f"{name}/" for name in hidden if layer.by_name[name].kind is Kind.DIRECTORY)
            names = ((below(layer.top, each.name), each) for each in layer.entries)
            entries = [
                each for name, each in names if name not in hidden and not name.startswith(directories)
            ]
            self._trimmed[layer, hidden] = replace(layer, entries=entries)
        return self._trimmed[layer, hidden]


def _through_links(layers: list[Layer]) -> Iterator[Layer]:
    """Move an input that lies behind a link in an earlier input to the link's target, so the link stays."""
    trees: list[Layer] = []
    for layer in layers:
        for tree in trees if "/" in layer.top else ():
            for parent in map(str, PurePosixPath(layer.top).parents):
                if (link := tree.by_name.get(parent)) and link.kind is Kind.LINK:
                    top = normpath(join(dirname(parent), link.target, layer.top[len(parent) + 1 :]))
                    layer = layer if leaves_directory(top) else replace(layer, top=top)
                    break
        yield layer
        if len(layer.entries) > 1:
            trees.append(layer)


def _clashes(earlier: dict[str, Entry], later: dict[str, Entry]) -> set[str]:
    common = earlier.keys() & later.keys()
    return {name for name in common if not (earlier[name].kind is later[name].kind is Kind.DIRECTORY)}


def merged(layers: Sequence[Layer]) -> Layer:
    """Combine disjoint layers that have one root."""
    whole = Layer(layers[0].root, ".", [], is_resumed=layers[0].is_resumed)
    for layer in layers:
        whole.entries += (with_fields(each, name=below(layer.top, each.name)) for each in layer.entries)
        whole.texts |= layer.texts
    return whole
