"""Directories and archives as dicts from names to texts."""

import io
import tarfile


def link(target):
    return tarfile.SYMTYPE, target


def hard_link(target):
    return tarfile.LNKTYPE, target


def archive(members, prefix=""):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as writer:
        for name, value in members.items():
            entry, text = tarfile.TarInfo(prefix + name), b""
            if isinstance(value, str):
                entry.size = len(text := value.encode())
            else:
                entry.type, entry.linkname = value
            writer.addfile(entry, io.BytesIO(text))
    return data.getvalue()


def fill(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def contents(directory):
    files = filter(lambda path: path.is_file(), directory.rglob("*"))
    return {str(path.relative_to(directory)): path.read_text() for path in files}


def results(directory):
    return {name: text for name, text in contents(directory).items() if not name.startswith("broker-")}
