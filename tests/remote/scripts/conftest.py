import pytest

from tests.remote.scripts.spool import Spool

SHELLS = ["dash", "bash", *(pytest.param(each, marks=pytest.mark.lab) for each in ("busybox", "mksh"))]


@pytest.fixture(
    params=[*SHELLS, "dash, not simple", pytest.param("bash, not simple", marks=pytest.mark.slow)]
)
def spool(request, tmp_path):
    shell, _, remark = request.param.partition(", ")
    return Spool(tmp_path, shell, is_simple=not remark)
