"""What a submit makes of an environment's files, and what other platforms get. No site is needed."""

import io
import tarfile

import msgspec
import pytest

from broker.environments.archive import Order, send_environment
from broker.environments.platforms import Platform, gateway_platform
from broker.environments.projects import read_project
from broker.environments.resolve import forget_locks, with_resolved_environments
from broker.environments.sources import local_path
from broker.environments.tools import ToolError
from broker.formats.jsdl import write
from broker.model.environments import Environment
from broker.model.errors import InvalidError
from broker.model.spec import JobSpec
from broker.model.validation import validate
from broker.remote.login import HostFacts
from broker.staging.executor import LocalExecutor
from tests.cli.driver import installation
from tests.environments import samples

X86, ARM = Platform("x86_64", (2, 28)), Platform("aarch64", (2, 28))
needs_micromamba = pytest.mark.lab


@pytest.fixture
def executor(tmp_path):
    return LocalExecutor(str(tmp_path / "state"), "test", None)


async def resolved(executor, path, *platforms, owner="ada", kind=None):
    kind = kind or ("conda" if path.suffix in (".yml", ".lock") else "python")
    spec = JobSpec(("true",), str(path.parent), environment=Environment(kind, path.name))
    sites = [
        (HostFacts("/", "", "", "Linux", "", each.arch, 0, glibc=each.glibc_text), None) for each in platforms
    ]
    [spec] = await with_resolved_environments([spec], owner, executor, sites or [(None, None)])
    return spec.environment


async def sent(executor, environment, platform):
    stream = io.BytesIO()

    async def send(total, read):
        while stream.write((await read())[0]):
            pass

    await send_environment(executor, Order(environment.lock, platform, "/at/site", False), send)
    stream.seek(0)
    return tarfile.open(fileobj=stream)


def describe(tmp_path):
    (path := tmp_path / "environment.yml").write_text(
        f"channels:\n- {tmp_path.as_uri()}/c\ndependencies:\n- tool\n"
    )
    return path


def publish(tmp_path, version, subdir="linux-64", **settings):
    return samples.conda_package(
        tmp_path / "c", "tool", version, {"id": f"{version} {subdir}"}, subdir=subdir, **settings
    )


@needs_micromamba
async def test_an_unchanged_file_is_resolved_once_however_it_was_saved(executor, tmp_path, monkeypatch):
    publish(tmp_path, "1.0")
    first = await resolved(executor, path := describe(tmp_path), X86)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "/nonexistent")
        patch.setenv("HOME", str(tmp_path))
        assert await resolved(executor, path, X86) == first
        assert (await resolved(executor, path, X86, owner="bob")).key != first.key
        await forget_locks(executor, True)
        with pytest.raises(InvalidError, match="no micromamba"):
            await resolved(executor, path, X86)
    assert await resolved(executor, path, X86) == first


@needs_micromamba
async def test_every_platform_gets_the_versions_that_the_oldest_can_run(executor, tmp_path):
    for subdir in ("linux-64", "linux-aarch64"):
        publish(tmp_path, "1.0", subdir, depends=["__glibc >=2.17"])
        publish(tmp_path, "2.0", subdir, depends=["__glibc >=2.28"])
    assert (await resolved(executor, describe(tmp_path), X86)).versions == ("tool==2.0",)
    environment = await resolved(executor, describe(tmp_path), X86, old := Platform("x86_64", (2, 17)))
    for platform, expected in ((old, b"1.0 linux-64"), (X86, b"1.0 linux-64"), (ARM, b"1.0 linux-aarch64")):
        assert (await sent(executor, environment, platform)).extractfile("prefix/id").read() == expected
    with pytest.raises(ToolError, match="micromamba says"):
        await sent(executor, environment, Platform("ppc64le", (2, 28)))


@needs_micromamba
async def test_an_explicit_lock_is_installed_as_it_is_where_it_can_run(executor, tmp_path):
    package = publish(tmp_path, "1.0", depends=["__glibc >=2.28"])
    (path := tmp_path / "conda.lock").write_text(f"# platform: linux-64\n@EXPLICIT\n{package.as_uri()}\n")
    environment = await resolved(executor, path)
    assert "prefix/id" in (await sent(executor, environment, X86)).getnames()
    for platform, reason in ((ARM, "is for x86_64"), (Platform("x86_64", (2, 17)), "needs glibc 2.28")):
        with pytest.raises(ToolError, match=reason):
            await sent(executor, environment, platform)


@needs_micromamba
@pytest.mark.slow
async def test_python_and_wheels_are_fetched_for_another_architecture(executor, tmp_path):
    other, machine = (ARM, 183) if gateway_platform().arch == "x86_64" else (X86, 62)
    (path := tmp_path / "requirements.txt").write_text("numpy\n")
    (tmp_path / ".python-version").write_text("3.12\r\n")
    archive = await sent(executor, await resolved(executor, path, other), other)
    [library] = (each for each in archive.getnames() if "/_multiarray_umath.cpython-312" in each)
    assert {archive.extractfile(each).read(19)[18] for each in ("prefix/bin/python3.12", library)} == {
        machine
    }
    assert archive.extractfile("prefix/bin/f2py").readline() == b"#!/at/site/prefix/bin/python\n"


@needs_micromamba
@pytest.mark.slow
async def test_wheels_are_chosen_for_the_oldest_glibc(executor, tmp_path):
    samples.wheel(tmp_path / "wheels", "fast", "1.0", "py3-none-manylinux_2_17_x86_64")
    samples.wheel(tmp_path / "wheels", "fast", "2.0", "py3-none-manylinux_2_28_x86_64")
    (path := tmp_path / "requirements.txt").write_text("--no-index\n--find-links wheels\nfast\n", "utf-16")
    assert "fast==2.0" in (await resolved(executor, path, X86)).versions
    environment = await resolved(executor, path, X86, Platform("x86_64", (2, 17)))
    assert (
        "prefix/lib/python3.13/site-packages/fast-1.0.dist-info"
        in (await sent(executor, environment, X86)).getnames()
    )


@pytest.mark.parametrize(
    ("kind", "name", "text", "message"),
    [
        ("python", "absent.txt", None, "absent.txt does not exist"),
        ("python", "r.txt", "-r other.txt", "other.txt cannot be read"),
        ("python", "fit.py", "import numpy", "has no `# /// script` block"),
        ("python", "environment.yml", "dependencies: []", "use --conda"),
        ("python", "pyproject.toml", "[project", "invalid TOML"),
        ("python", "pyproject.toml", "[project]\nrequires-python = 'new'", "requires-python is 'new'"),
        ("python", "poetry.lock", "[[package]]", "export it as a requirements.txt"),
        ("conda", "e.yml", "dependencies: [a\n", "line 2"),
        ("conda", "e.yml", "dependencies: [a]\nchanels: [b]", "unknown field `chanels`"),
        ("conda", "e.lock", "@EXPLICIT\nhttps://x.invalid/osx-64/a-1-0.conda", "locks packages for osx-64"),
        ("container", "image.sif", "text", "neither a SIF file nor"),
    ],
)
async def test_a_bad_file_is_refused_with_its_cause(executor, tmp_path, kind, name, text, message):
    if text:
        (tmp_path / name).write_text(text)
    with pytest.raises(InvalidError, match=message):
        await resolved(executor, tmp_path / name, kind=kind)


@pytest.mark.parametrize("source", ["docker://ada:s3cret@host/image", "oras://host/image", "docker://-x", ""])
def test_a_bad_image_url_is_refused_without_being_repeated(source):
    with pytest.raises(InvalidError, match="--container") as refusal:
        validate(JobSpec(("true",), environment=Environment("container", source)))
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("line", "path"),
    [
        ("-e .", "."),
        ("./my lib[fast] ; python_version > '3'", "./my lib"),
        ("libs/a", "libs/a"),
        ("a @ file:///my%20libs/a", "/my libs/a"),
        ("a-1-py3-none-any.whl --hash=sha256:00", "a-1-py3-none-any.whl"),
        ("numpy>=2", None),
        ("a @ git+https://host/a.git@main", None),
        ("--index-url https://host/simple", None),
    ],
)
def test_local_paths_are_told_from_other_requirements(line, path):
    assert local_path(line) == path


@pytest.mark.parametrize(
    ("settings", "files", "modules"),
    [
        ("", ["src/a/b.py", "src/a.egg-info/x", "tests/__init__.py"], ["src/a"]),
        ("", ["a/__init__.py", "my_model.py", "fit.py", "tests/__init__.py"], ["a", "my_model.py"]),
        ("[tool.setuptools]\npackage-dir = {'' = 'lib'}", ["lib/a.py"], ["lib/a.py"]),
        ("", ["fit.py"], []),
    ],
)
def test_a_project_s_modules_are_found(tmp_path, settings, files, modules):
    (tmp_path / "pyproject.toml").write_text(f"[project]\nname = 'My-Model'\n{settings}")
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert read_project(tmp_path).modules == tuple(str(tmp_path / each) for each in modules)


def test_stored_jobs_share_one_copy_of_their_lock():
    stored = msgspec.json.encode(JobSpec((), environment=Environment("python", "r.txt", lock="x" * 10_000)))
    specs = [msgspec.json.decode(stored, type=JobSpec) for _ in range(1000)]
    assert len({id(each.environment.lock) for each in specs}) == 1


def test_check_shows_an_environment_and_convert_keeps_it(tmp_path):
    spec = JobSpec(("true",), environment=Environment("python", "needs.txt", "3.12"))
    (tmp_path / "first.jsdl").write_text(write(spec))
    with installation(tmp_path / "home", tmp_path) as broker:
        (tmp_path / "second.jsdl").write_text(broker("convert", "first.jsdl", "--to", "jsdl").stdout)
        assert "needs.txt, with Python 3.12" in broker("check", "second.jsdl").stdout
