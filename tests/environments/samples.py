"""Small conda packages, wheels and images, and servers on loopback that offer them."""

import base64
import hashlib
import io
import json
import socket
import subprocess
import tarfile
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

from broker.environments.conda import SUBDIRS
from broker.environments.platforms import gateway_platform
from tests.cli.driver import until

SUBDIR = SUBDIRS[gateway_platform().arch]
PLACEHOLDER = "/opt/anaconda1anaconda2anaconda3"


def _tar(files, mode="w"):
    """A value is the contents of an executable file, or the `Path` that a link points to."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=mode) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.mode = 0o755
            if isinstance(content, Path):
                member.type, member.linkname, content = tarfile.SYMTYPE, str(content), b""
            data = content.encode() if isinstance(content, str) else content
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def conda_package(channel, name, version, files, *, subdir=SUBDIR, depends=()):
    """Micromamba's cache knows a package by its file's name, so that depends on the contents."""
    build = f"h{hashlib.sha256(repr((str(channel), subdir, files)).encode()).hexdigest()[:8]}_0"
    index = {"name": name, "version": version, "build": build, "build_number": 0, "subdir": subdir}
    index["depends"] = list(depends)
    relocated = {"prefix_placeholder": PLACEHOLDER, "file_mode": "text"}
    paths = [
        {"_path": path, "path_type": "hardlink", "size_in_bytes": len(content)}
        | (relocated if isinstance(content, str) and PLACEHOLDER in content else {})
        for path, content in files.items()
    ]
    info = {"info/index.json": index, "info/paths.json": {"paths": paths, "paths_version": 1}}
    data = _tar({**{path: json.dumps(each) for path, each in info.items()}, **files}, "w:bz2")
    for each in {"noarch", *SUBDIRS.values()}:
        (channel / each).mkdir(parents=True, exist_ok=True)
        if not (listing := channel / each / "repodata.json").exists():
            listing.write_text(json.dumps({"info": {"subdir": each}, "packages": {}}))
    (file := channel / subdir / f"{name}-{version}-{build}.tar.bz2").write_bytes(data)
    repodata = json.loads((listing := channel / subdir / "repodata.json").read_text())
    hashes = {"sha256": hashlib.sha256(data).hexdigest(), "md5": hashlib.md5(data).hexdigest()}
    repodata["packages"][file.name] = index | hashes | {"size": len(data)}
    listing.write_text(json.dumps(repodata))
    return file


def wheel(directory, name, version, tag="py3-none-any"):
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": f"def main():\n    print('{name} {version}')\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
    }
    directory.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path := directory / f"{name}-{version}-{tag}.whl", "w") as archive:
        for member, text in files.items():
            archive.writestr(member, text)
        archive.writestr(f"{info}/RECORD", "".join(f"{each},,\n" for each in (*files, f"{info}/RECORD")))
    return path


def docker_archive(path, greeting):
    """An image as `docker save` writes it, with BusyBox and the file /greeting."""
    libraries = subprocess.run(["ldd", "/bin/busybox"], capture_output=True, text=True).stdout.split()
    files = {each[1:]: Path(each).read_bytes() for each in ("/bin/busybox", *libraries) if each[0] == "/"}
    links = {f"bin/{name}": Path("busybox") for name in ("sh", "cat", "touch", "ls")}
    layer = _tar({**files, **links, "greeting": f"{greeting}\n"})
    settings = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[gateway_platform().arch],
        "os": "linux",
        "config": {"Env": ["PATH=/bin", "COLOUR=image"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": ["sample:latest"], "Layers": ["layer.tar"]}]
    members = {"manifest.json": json.dumps(manifest), "config.json": json.dumps(settings), "layer.tar": layer}
    path.write_bytes(_tar(members))
    return path


@contextmanager
def web_server(directory, login, port=0):
    """Yield the server's address. It asks for `login`, which is USER:PASSWORD."""

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            if self.headers["Authorization"] == f"Basic {base64.b64encode(login.encode()).decode()}":
                return super().send_head()
            return self.send_error(401)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), partial(Handler, directory=directory)) as server:
        Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def registry(directory):
    """Yield the address of a real registry."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    settings = {
        "version": 0.1,
        "storage": {"filesystem": {"rootdirectory": str(directory / "registry")}},
        "http": {"addr": f"127.0.0.1:{address[1]}"},
    }
    (config := directory / "registry.yml").write_text(json.dumps(settings))

    def answers():
        with socket.socket() as peer:
            return peer.connect_ex(address) == 0

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(["docker-registry", "serve", config], **quiet) as server:
        try:
            until(answers)
            yield settings["http"]["addr"]
        finally:
            server.terminate()
