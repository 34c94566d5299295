"""Run a DRMAA 1.0 job through the C library at argv[1], and a DRMAA 2 job. Print their exit codes."""

import ctypes
import sys

from broker import drmaa

library, diagnosis = ctypes.CDLL(sys.argv[1]), ctypes.create_string_buffer(1024)


def call(name, *arguments):
    assert not getattr(library, f"drmaa_{name}")(*arguments, diagnosis, ctypes.c_size_t(1024)), (
        diagnosis.value
    )


template, job, status, code = (
    ctypes.c_void_p(),
    ctypes.create_string_buffer(64),
    ctypes.c_int(),
    ctypes.c_int(),
)
call("init", None)
call("allocate_job_template", ctypes.byref(template))
call("set_attribute", template, b"drmaa_remote_command", b"false")
call("set_attribute", template, b"drmaa_native_specification", b"--staged")
call("run_job", job, ctypes.c_size_t(64), template)

with drmaa.create_job_session() as session:
    second = session.run_job(drmaa.JobTemplate("sh", ["-c", "exit 7"], native_specification="--staged"))
    second.wait_terminated(200)
    call("wait", job, None, ctypes.c_size_t(0), ctypes.byref(status), ctypes.c_long(200), None)
    call("wexitstatus", ctypes.byref(code), status)
    print(code.value, second.get_info().exit_status)
