"""A private PostgreSQL on a Unix socket. It runs as `postgres`, so it takes root to start."""

import secrets
import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg

PASSWORD = "correct-horse-battery"
SOCKET = ".s.PGSQL.5432"


class Server:
    def __init__(self, directory):
        self.directory, self.data = directory, directory / "data"

    def tool(self, name, *words):
        program = max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
        as_postgres = {"user": "postgres", "group": "postgres", "cwd": self.directory}
        subprocess.run(
            [program, "-D", self.data, *words], check=True, stdout=subprocess.DEVNULL, **as_postgres
        )

    def start(self):
        options = f"-k {self.directory} -c listen_addresses='' -c shared_buffers=16MB"
        self.tool("pg_ctl", "start", "-w", "-l", self.directory / "log", "-o", options)

    def stop(self, mode="fast"):
        """`immediate` is a crash."""
        self.tool("pg_ctl", "stop", "-w", "-m", mode)

    def sql(self, statement, url=None):
        with psycopg.connect(url or self.url("postgres", "postgres"), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.description and cursor.fetchall()

    def url(self, name, user="broker"):
        return f"postgresql://{user}:{PASSWORD}@/{name}?host={self.directory}"

    def new_database(self, how="LOCALE_PROVIDER icu ICU_LOCALE 'en-US'"):
        """It sorts as English does, like most that people make."""
        self.sql(
            f"CREATE DATABASE {(name := 'd' + secrets.token_hex(4))} OWNER broker TEMPLATE template0 {how}"
        )
        return self.url(name)

    def drop_connections(self, url):
        others = "datname = current_database() AND usename = user AND pid <> pg_backend_pid()"
        self.sql(f"SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE {others}", url)


@contextmanager
def running_server():
    directory = Path(tempfile.mkdtemp(prefix="broker-postgres-", dir="/var/tmp"))
    server = Server(directory)
    try:
        shutil.chown(directory, "postgres")
        (password := directory / "password").write_text(PASSWORD)
        password.chmod(0o644)
        server.tool("initdb", "-N", "-E", "UTF8", "--locale=C", "-A", "password", f"--pwfile={password}")
        server.start()
        server.sql(f"CREATE USER broker PASSWORD '{PASSWORD}'")
        yield server
    finally:
        if (server.data / "postmaster.pid").exists():
            server.stop("immediate")
        shutil.rmtree(directory)


class Relay:
    """Stands before the server's socket, and breaks the connection at the next COMMIT if told to."""

    def __init__(self, server, directory):
        self.cut = None  # "request" or "reply"
        self.stays_down = self.is_down = False
        self.directory, self._server = directory, server
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(directory / SOCKET))
        self._listener.listen()
        threading.Thread(target=self._accept, daemon=True).start()

    def url(self, direct):
        return direct.replace(str(self._server.directory), str(self.directory))

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while client := self._listener.accept()[0]:
                if self.is_down:
                    client.close()
                    continue
                server = socket.socket(socket.AF_UNIX)
                server.connect(str(self._server.directory / SOCKET))
                for ends in ((client, server), (server, client)):
                    threading.Thread(target=self._pass, args=(*ends, ends[0] is client), daemon=True).start()

    def _pass(self, source, target, is_request):
        with suppress(OSError):
            while data := source.recv(65536):
                if self.cut == ("request" if is_request else "reply") and b"COMMIT\0" in data:
                    self.cut, self.is_down = None, self.stays_down
                    break
                target.sendall(data)
        for end in (source, target):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        source.close()
