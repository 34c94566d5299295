"""A cancel that the scheduler does not carry out."""

import pytest

from tests.cli.driver import until
from tests.lab import lab
from tests.system.harness import lab_site, running


@pytest.mark.lab
@pytest.mark.parametrize("status", [0, 1])
def test_a_failed_scancel_is_shown_and_tried_again(tmp_path, shared, status):
    broken = shared / "scancel"
    broken.write_text(f"#!/bin/sh\necho 'scancel: error: Access/permission denied' >&2\nexit {status}\n")
    broken.chmod(0o755)
    site = lab_site("slurm", shared, prelude=f"PATH={shared}:$PATH", submit_args=["--hold"])
    with running(tmp_path, {"slurm": site}) as broker:
        job = broker.job("true")
        native_id = broker.reach(job, "queued").native_id
        broker("cancel", job)
        broker.reach(job, "cancelled", f"native job {native_id} could not be removed .*permission denied")
        assert "tried again" in broker("show", job).stdout
        broken.unlink()
        broker.reach(job, "cancelled", "^cancelled on request$")
        until(lambda: lab.ssh("slurm", f"squeue -h -t all -j {native_id} -o %T").stdout == "CANCELLED\n")
