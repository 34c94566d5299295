"""Sound replies for the harnesses in c/, each after the byte that chooses its call: c_seeds.py TARGET."""

import sys

from broker.daemon.api.drmaa.fields import encode
from broker.drmaa import codec, values
from tests.faults.fuzz.harvest import keep
from tests.faults.fuzz.seeds import RECORDS_BY_KIND, TEMPLATE_2

_JOB = values.JobRef("1.2", "name", "s")
_BODIES_1 = [encode([0, "1", "signaled", "", "SIGKILL", "cpu=1"]), encode([18, "no such job"]), b"~/home"]
_RESULTS_2 = {
    values.SessionRef: values.SessionRef("other", "contact"),
    list[values.JobRef]: [_JOB, _JOB],
    values.ArrayRef: values.ArrayRef("1", "s", [_JOB]),
    values.JobTemplate: TEMPLATE_2,
    list[str]: ["a", "b"],
    **RECORDS_BY_KIND,
}
SEEDS = {
    "c-drmaa1": [
        *(bytes([call]) + body for call in range(9) for body in _BODIES_1),
        b"\x81HTTP/1.0 200 OK\r\nContent-Length: 4\r\n\r\n" + encode([0, 7]),
    ],
    "c-drmaa2": [
        bytes([call]) + encode([0, *codec.write(kind, result, "")])
        for call in range(8)
        for kind, result in _RESULTS_2.items()
    ],
}

if __name__ == "__main__":
    for seed in SEEDS[sys.argv[1]]:
        keep(sys.argv[1], seed)
