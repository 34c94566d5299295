"""A real daemon that meets a hung file system, a changed login, or a bug in a background task."""

import http.server
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

from broker.model.spec import Input, Output
from tests.cli.driver import until
from tests.system.harness import local_site, running

SERVE = """
import os, sys, time
from pathlib import Path
from broker.config.paths import locate
from broker.daemon import serve
signs = Path(sys.argv[1])
{}
serve.serve(locate())
"""

# The first delivery hangs until the file `unstuck` exists. A commit fails when the file `fail` exists.
HUNG_DELIVERY = """
from broker.staging import user_tasks
from broker.store import commit
deliver, write = user_tasks.deliver, commit.commit

def hanging(*arguments):
    with open(signs / "deliveries", "a") as file:
        print("begin", file=file, flush=True)
        while not (signs / "unstuck").exists():
            time.sleep(0.02)
        try:
            return deliver(*arguments)
        finally:
            print("end", file=file)

def failing(*arguments):
    if (signs / "fail").exists():
        os.unlink(signs / "fail")
        raise RuntimeError
    write(*arguments)

user_tasks.deliver, commit.commit, serve.SHUTDOWN_TIMEOUT_S = hanging, failing, 3
"""

BUG_IN_RETENTION = """
from broker.store import retention
real, calls = retention.candidates, []
retention.candidates = lambda *arguments: real(*arguments) if calls else calls.append(1) or 1 / 0
"""


@contextmanager
def patched_daemon(broker, signs, patch):
    with open(signs / "log", "w") as log:
        command = [sys.executable, "-c", SERVE.format(patch), signs]
        with subprocess.Popen(command, env=broker.env, stderr=log) as process:
            try:
                until(lambda: "listening on" in (signs / "log").read_text())
                yield process
            finally:
                process.kill()


def test_recovery_does_not_wait_for_a_hung_delivery_and_no_second_delivery_overlaps_it(broker, tmp_path):
    with patched_daemon(broker, tmp_path, HUNG_DELIVERY):
        job = broker.sh("echo whole > result", outputs=(Output("result"),))
        until((tmp_path / "deliveries").exists)
        (tmp_path / "fail").touch()
        assert "nothing was changed" in broker.refusal("site", "drain", "here")
        broker("site", "drain", "here")
        until(lambda: broker.metric("broker_site_calls_total", kind="collect") == 2)
        (tmp_path / "unstuck").touch()
        assert broker.finish(job).state == "done"
    assert broker.read("result") == "whole\n"
    steps = (tmp_path / "deliveries").read_text().split()
    assert steps == ["begin", "end"] * (len(steps) // 2)


def test_a_stop_does_not_wait_for_a_hung_delivery(broker, tmp_path):
    with patched_daemon(broker, tmp_path, HUNG_DELIVERY) as daemon:
        job = broker.sh("echo whole > result", outputs=(Output("result"),))
        until((tmp_path / "deliveries").exists)
        daemon.send_signal(signal.SIGTERM)
        assert daemon.wait() == 0
    assert broker.finish(job).state == "done"
    assert broker.read("result") == "whole\n"


def test_a_bug_in_a_background_task_is_logged_and_the_task_goes_on(tmp_path):
    with (
        running(tmp_path, {"here": local_site(tmp_path)}, store={"keep": "1s"}) as broker,
        patched_daemon(broker, tmp_path, BUG_IN_RETENTION),
    ):
        broker.job("true")
        until(lambda: not broker.client.jobs(all=True))
    assert "ZeroDivisionError" in (tmp_path / "log").read_text()


def test_a_change_of_login_ends_the_old_agents_download_and_the_job_goes_on(broker, tmp_path):
    asked, hung_up = [], threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200)
            self.send_header("Content-Length", "5")
            self.end_headers()
            if len(asked) > 1:
                self.wfile.write(b"whole")
            elif not self.rfile.read():
                hung_up.set()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/data"
        job = broker.job("cp", "data", "copy", inputs=(Input(url),), outputs=(Output("copy"),))
        until(lambda: asked)
        broker.config.write_text(broker.config.read_text().replace("cpus = 8", 'cpus = 8\nprelude = "true"'))
        broker("reload")
        until(hung_up.is_set)
        assert broker.finish(job).state == "done"
        server.shutdown()
    assert broker.read("copy") == "whole"
