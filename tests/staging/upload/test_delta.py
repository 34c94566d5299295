"""What is sent of a tree that the site has seen before, and that the job gets it exactly all the same."""

import os
import random
import shutil

import pytest

from broker.model.errors import UnavailableError
from broker.model.spec import Input, JobSpec
from broker.model.units import KIB, MIB

FILES = 300
LISTING = "cd ./*; find . -type f -printf '%p %m %T@ ' -exec cksum {} + | tr ' ' '\\n' | sort | cksum"


@pytest.fixture
def project(rig):
    chance = random.Random(0)
    for number in range(FILES):
        (path := rig.home / f"project/{number // 30}/{number}").parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(chance.randbytes(100 if number else MIB))
    return rig.home / "project"


@pytest.fixture
def send(rig):
    jobs = iter(range(1, 1000))

    async def send(name="project"):
        """Returns the bytes that went out beyond those of a job without inputs."""
        script = LISTING.replace("./*", name)
        said = await rig.whole_job(
            JobSpec(("sh", "-c", script), str(rig.home), inputs=(Input(name),)), next(jobs)
        )
        with os.popen(f"cd {rig.home}; {script}") as at_home:
            assert said == at_home.read()
        assert rig.bytes["out"] < 30 * KIB, "unchanged inputs came back"
        return rig.bytes["in"] - 40 * KIB

    return send


def retime(project):
    for number, path in enumerate(sorted(project.rglob("*"))):
        os.utime(path, ns=(0, 10**18 + number // 50))


CHANGES = {
    "nothing": lambda project: None,
    "a file changed": lambda project: (project / "5/160").write_text("new"),
    "a file added": lambda project: (project / "5/more").write_text("new"),
    "a file removed": lambda project: (project / "5/160").unlink(),
    "a mode changed": lambda project: (project / "5/160").chmod(0o700),
    "a large file renamed": lambda project: (project / "0/0").rename(project / "large"),
    "a large file copied": lambda project: shutil.copy(project / "0/0", project / "large"),
    "all times changed": retime,
}


@pytest.mark.parametrize("change", CHANGES)
async def test_only_what_differs_is_sent(project, send, change):
    assert await send() > MIB + FILES * 1000
    CHANGES[change](project)
    assert await send() < 20 * KIB


async def test_a_copy_under_another_name_is_not_sent_again(project, send):
    await send()
    shutil.copytree(project, project.with_name("copy"))
    assert await send("copy") < 20 * KIB


async def test_large_packs_are_sent_in_parallel_and_survive_an_interrupted_upload(
    rig, project, send, monkeypatch
):
    for number in range(6):
        (project / f"large{number}").write_bytes(random.Random(number).randbytes(8 * MIB))

    async def cut_off(*_):
        raise UnavailableError("cut off")

    with monkeypatch.context() as patch, pytest.raises(UnavailableError):
        patch.setattr(rig.spool, "receive", cut_off)
        await send()
    assert await send() < 2 * MIB


async def test_the_cache_has_no_file_for_each_input(rig, project, send):
    await send()
    assert len(os.listdir(f"{rig.spool.path}/cache")) == 2


async def test_many_scattered_changes_still_give_the_exact_tree(project, send):
    chance, files = random.Random(1), sorted(each for each in project.rglob("*") if each.is_file())
    for _ in range(4):
        await send()
        for path in chance.sample(files[1:], 140):
            path.write_bytes(chance.randbytes(50))


async def test_an_input_too_large_for_the_cache_is_at_the_site_only_once(rig, project, send):
    rig.cache_size = MIB // 2
    await send()
    packs = [path for path in (rig.root / "spool").rglob("*-*-*") if path.parent.name in ("packs", "cache")]
    assert all(path.stat().st_size < MIB for path in packs)


@pytest.mark.parametrize("deed", ["touch big", "chmod 600 big", "cp -p big t; mv t big"])
async def test_a_large_input_that_may_have_changed_is_compared_at_the_site(rig, deed):
    (rig.home / "big").write_bytes(bytes(20 * MIB))
    await rig.whole_job(JobSpec(("sh", "-c", deed), str(rig.home), inputs=(Input("big"),)))
    assert rig.bytes["out"] < MIB
    assert sorted(os.listdir(rig.home)) == ["big", "broker-1.err", "broker-1.out"]
