"""Jobs that the released version left waiting, queued, running and ended finish under this one."""

import pytest

from broker.model.units import MIB
from tests.cli.driver import Broker, gated, until
from tests.lab import lab
from tests.release.released import unpack_released
from tests.staging.archives import fill, results
from tests.system.harness import lab_site, leftovers, open_directory, running


@pytest.mark.lab
def test_jobs_in_flight_finish_and_cost_no_file(tmp_path):
    old = unpack_released(tmp_path / "released")
    with (
        open_directory() as there,
        running(tmp_path, {"slurm": (site := lab_site("slurm", there))}) as broker,
    ):
        released, gate = Broker(broker.home, broker.directory), there / "gate"
        released.env["PYTHONPATH"] = str(old)
        fill(tmp_path, {"elsewhere": "e"})
        fill(broker.directory, given := {"large": "l" * 5 * MIB, "data": "old", "late": "submitted"})

        def submit(*options, script):
            return released.submit(*options, "--", "sh", "-c", script)

        inputs = ("--in", "large", "--in", "data", "--in", str(tmp_path / "elsewhere"))
        started = released.submit(*inputs, "--", *gated(gate, after="printf new >data; wc -c <large >size"))
        queued = submit("--submit-arg=--hold", "--in", "large", script="wc -c <large >queued")
        child = submit("--after", started, "--in", "data", "--in", "late", script="cat data late >child")
        legs = ("--checkpoint", "state", "--continue-until", "end")
        pause = f"touch {there}/second; until [ -e {gate} ]; do sleep 0.1; done"
        leg = f"echo >>state; [ $(wc -l <state) != 2 ] || {{ {pause}; }}"
        long = submit(*legs, "--out", "end", script=f"{leg}; [ $(wc -l <state) != 3 ] || wc -l <state >end")
        released.await_state(started, "running")
        released.await_state(queued, "queued")
        until((there / "second").exists)
        native_id = released.json("show", queued)["native_id"]
        assert list(there.glob("spool-slurm/*/format-1"))
        released("stop")

        fill(broker.directory, {"late": " and late"})
        broker.client.sites()
        until(lambda: list(there.glob("spool-slurm/*/format-2")))
        gate.touch()
        assert lab.ssh("slurm", f"scontrol release {native_id}").status == 0
        broker("wait", started, queued, child, long)
        assert results(broker.directory) == given | {
            "late": " and late",
            f"data.{started}": "new",
            "child": "new and late",
            "end": "3\n",
            **dict.fromkeys(("size", "queued"), f"{5 * MIB}\n"),
        }
        until(lambda: not leftovers(site))
