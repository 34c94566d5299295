"""Sound inputs for each target, and ways to damage them."""

import io
import json
import tarfile
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

from broker.daemon.api.drmaa.fields import encode
from broker.drmaa import codec, values
from tests.adapters.standins.driver import FIXTURES
from tests.faults.fuzz.targets import BETWEEN_REPLIES, MARKER, RECORDS, SCHEDULERS, adapter
from tests.formats import test_gram4
from tests.formats.jsdl import test_reader
from tests.formats.text_formats import SAMPLES

ROOT = Path(__file__).parents[3]
REPLIES = Path(__file__).parent / "replies"  # of the lab's systems and the stand-ins

_TROUBLE = [
    *"\"'()#$%&*+,-./:=@[\\]^{|}~<> \t\r\n\0²٣é0",
    *("", "-1", "..", "nan", "inf", "1e999", "0.5", "${X}", "$(X)"),
    *("9" * digits for digits in (10, 20, 400, 5000)),
]
_OPTIONS = [
    "--cpus 8 --nodes 2 --mem 4G --time 1h30m --gpus a100:2 --signal USR1@5m --begin +2h --priority -3",
    "--array 1-20:3,40%2 --env A --env B=c --in a* --out b=sftp://h/b --after 1,2.3",
    "--deadline 2031-01-31T18:00 --site a,b --requires cpus>1",
    "--each t.csv%2 --tasks 4 --time 1-02:00:00 --begin 18:00 --retries 2 --race 2 --credential p:V",
]
_NATIVE = [
    "--staged --cpus 2 --mem 1G --in 'a b'",
    "-N 2 -n 4 -t 1-00:30 --mem-per-cpu=2G --gres=gpu:a100:1 -p long --begin=now+1hour",
    "-l h_rt=1:00:00,h_vmem=2G -pe smp 2-4 -q all.q -j y -V -a 203101311800",
    "-R 'rusage[mem=100] span[ptile=2]' -n 4 -W 1:30 -gpu num=1",
    "-A p -l select=2:ncpus=4:mem=2gb -l walltime=01:00:00",
]
_EXIT_RECORD = [
    *("code 143", "signal TERM", "stop ", "memory_kills 0", "full ", "warned ", "unfinished "),
    *("began 100.25", "ended 103.50", "cpu_before 0m0.01s 0m0.00s", "0m0s 0m0s", "0m1,50s 0m0,20s", "end"),
]
_REPORT = (
    "attempt b1/1\nticket by.b1.nonce.12_1\nhost n1\nbeat 7\n"
    + "".join(f"record {line}\n" for line in _EXIT_RECORD)
    + "attempt b1/2\nticket held\nwaiting\nattempt b1/3\nticket by.gateway.x\n"
)
_MOMENT = datetime(2031, 1, 31, tzinfo=UTC)
_TEMPLATE_1 = {
    "drmaa_remote_command": ["/bin/echo"],
    "drmaa_v_argv": ["a", "$drmaa_hd_ph$"],
    "drmaa_v_env": ["A=1"],
    "drmaa_wd": ["$drmaa_hd_ph$/w"],
    "drmaa_start_time": ["2031/01/31 18:00:30 +01:00"],
    "drmaa_deadline_time": ["2032/02/28 18:00"],
    "drmaa_output_path": [":$drmaa_wd_ph$/o.$JOB_ID"],
    "drmaa_transfer_files": ["o"],
    "drmaa_wct_hlimit": ["1:30:00"],
    "drmaa_wct_slimit": ["3000"],
}
TEMPLATE_2 = values.JobTemplate(
    remote_command="echo",
    args=[values.HOME_DIR],
    job_environment={"A": "1"},
    output_path="out",
    min_slots=2,
    max_slots=4,
    priority=3,
    min_phys_memory=1024,
    machine_arch=values.Cpu.X64,
    start_time=_MOMENT,
    stage_in_files={"a": "b"},
    resource_limits={values.ResourceLimit.WALLCLOCK_TIME: 60, values.ResourceLimit.OPEN_FILES: 9},
    native_specification="--staged",
)
_RECORDS = (
    values.JobInfo(job_id="1", job_state=values.JobState.DONE, cpu_time=timedelta(1), finish_time=_MOMENT),
    [values.MachineInfo(name="n", load=0.5, machine_os_version=values.Version("5", "14"))],
    values.NotificationBatch(
        7, [values.Notification(values.Event.NEW_STATE, "1", "s", values.JobState.DONE)]
    ),
)
RECORDS_BY_KIND = dict(zip(RECORDS, _RECORDS, strict=True))


def damaged(data, chance):
    """Drop, replace or repeat a span. Long repeats find code that is slow or nests too deeply."""
    start = chance.randrange(len(data) + 1)
    end = start + chance.choice([0, 1, 1, 2, 5, 12])
    repeated = data[start:end] * chance.choice([2, 2, 40, 2000])
    middle = repeated if chance.random() < 0.25 else chance.choice(_TROUBLE).encode()
    return data[:start] + middle + data[end:]


def _samples(*patterns):
    return [path.read_bytes() for pattern in patterns for path in sorted(SAMPLES.glob(pattern))]


def _archive(kind):
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w", format=kind) as archive:
        file, link = tarfile.TarInfo("d" * 90 + "/" + "f" * 20), tarfile.TarInfo("link")
        file.size, link.type, link.linkname = 3, tarfile.SYMTYPE, "d"
        archive.addfile(file, io.BytesIO(b"abc"))
        archive.addfile(link)
        return stream.getvalue()


def _job_replies(scheduler):
    records = [json.loads(path.read_text()) for path in sorted((FIXTURES / scheduler).glob("*.json"))]
    texts = [each.get("stdout") or each.get("stderr", "") for each in records]
    return texts + _recorded(f"{scheduler}-jobs.txt").split(BETWEEN_REPLIES)


def _inventory(scheduler):
    paths = [FIXTURES / scheduler / f"{name}.txt" for name in adapter(scheduler).inventory_commands()]
    if all(path.exists() for path in paths):
        return BETWEEN_REPLIES.join(path.read_text() for path in paths)
    return _recorded(f"{scheduler}-inventory.txt")


def _recorded(name):
    return (REPLIES / name).read_text() if (REPLIES / name).exists() else ""


@cache
def seeds():
    template = [field for name, given in _TEMPLATE_1.items() for field in (name, len(given), *given)]
    records = [field for pair in RECORDS_BY_KIND.items() for field in codec.write(*pair, "")]
    by_target = {
        "xml": [*test_reader.SEEDS, test_gram4.FULL, (ROOT / "config/examples/words.jsdl").read_bytes()],
        "rsl-gridway": _samples("*rsl", "*.jt", "*.dag"),
        "script": _samples("*.sh"),
        "expression": ['cpus * 2 >= 1e1 && (arch = "x86*" | not gpu) and memory / 4G - load > os_version'],
        "sheet": ['\ufeffsample,reads\r\nliver,"a,""b"""\r\n', "sep=;\nsample;n\n1;2\n", "a\tb\n1\t2\n"],
        "options": [line.replace(" ", "\n") for line in _OPTIONS],
        "config": [(ROOT / "config/broker.toml").read_bytes()],
        "native-specification": _NATIVE,
        "drmaa1-call": [encode([len(_TEMPLATE_1), *template])],
        "drmaa2-call": [encode(codec.write(values.JobTemplate, TEMPLATE_2, ""))],
        "drmaa2-record": [encode(records)],
        "archive": [
            _archive(kind) for kind in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT, tarfile.USTAR_FORMAT)
        ],
        "report": [_REPORT],
        "framed-reply": ["Welcome\n@\n42\n@\n@\nout\n@ 3\nerr\n@\n".replace("@", MARKER)],
        **{f"{name}-jobs": _job_replies(name) for name in SCHEDULERS},
        **{f"{name}-inventory": [_inventory(name)] for name in SCHEDULERS},
    }
    return {
        name: [each.encode() if isinstance(each, str) else each for each in inputs]
        for name, inputs in by_target.items()
    }
