"""GPUs of a plain host, which a stand-in for nvidia-smi invents."""

import shutil
import uuid
from pathlib import Path

import pytest

from tests.cli.driver import gated, until
from tests.system.harness import local_site, running

NVIDIA_SMI = """#!/bin/sh
case $1 in --id=*) chosen=$(echo "${{1#*=}}" | tr , '|') ;; *) chosen='.' ;; esac
printf '%s\\n' {lines} | grep -E "^($chosen),"
"""
SAY = 'echo "[$CUDA_VISIBLE_DEVICES]"'


@pytest.fixture
def site(tmp_path):
    """Each test has GPUs of its own, since the locks are shared by the whole machine."""
    names = {f"GPU-{uuid.uuid4()}": name for name in ("NVIDIA A100", "Tesla T4", "NVIDIA A100")}
    lines = " ".join(f"'{index}, {id}, {name}'" for index, (id, name) in enumerate(names.items()))
    (program := tmp_path / "nvidia-smi").write_text(NVIDIA_SMI.format(lines=lines))
    program.chmod(0o755)
    yield lambda prelude="": local_site(tmp_path, prelude=f"PATH={tmp_path}:$PATH; {prelude}")
    for id in names:
        shutil.rmtree(Path("/tmp", f"broker-{id}"), ignore_errors=True)


def start(broker, gate, *options):
    """Return a job that stays running, and the file in which it names its GPUs."""
    told = gate.with_name(str(uuid.uuid4()))
    return broker.submit(
        *options, "--", *gated(gate, before=f"{SAY} >{told}.part; mv {told}.part {told}")
    ), told


def gpus_in(told):
    until(told.exists)
    return told.read_text().strip()


def test_each_job_gets_gpus_of_its_own_type_and_no_others(site, tmp_path):
    with running(tmp_path, {"here": site()}) as broker:
        gate = tmp_path / "gate"
        jobs = [start(broker, gate, *asked) for asked in (["--gpus=a100:2"], [])]
        assert [gpus_in(told) for _, told in jobs] == ["[0,2]", "[]"]
        assert gpus_in(start(broker, gate, "--gpus=1")[1]) == "[1]"
        gate.touch()
        array = broker.submit("--array=1-3", "--gpus=1", "--", *gated(tmp_path / "never", before=SAY))
        said = [until(lambda i=i: broker("logs", f"{array}.{i}").stdout) for i in (1, 2, 3)]
        assert sorted(said) == ["[0]\n", "[1]\n", "[2]\n"]


@pytest.mark.slow
def test_a_job_waits_for_the_gpus_that_another_daemon_has_given_out(site, tmp_path):
    sites = {"here": site("export CUDA_VISIBLE_DEVICES=2")}
    with running(tmp_path / "one", sites) as one, running(tmp_path / "other", sites) as other:
        assert "1 nvidia-a100 GPU" in one.refusal("submit", "--gpus=2", "--", "true")
        first, told = start(one, tmp_path / "gate", "--gpus=1")
        assert gpus_in(told) == "[2]"
        cancelled, never = start(other, tmp_path / "gate", "--gpus=1")
        other.reach(cancelled, "queued", "waiting for free GPUs")
        other("cancel", cancelled)
        second, told = start(other, tmp_path / "gate", "--gpus=1")
        other.reach(second, "queued", "waiting for free GPUs")
        one("cancel", first)
        assert gpus_in(told) == "[2]"
        assert not never.exists()
