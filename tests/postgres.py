"""PostgreSQL and PgBouncer on loopback, for tests and benchmarks, and a proxy that can cut a replica off."""

import os
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import quote, urlencode

PASSWORD = "s3cret/of@the:journal"


def program(name):
    """Debian keeps the server's programs off the PATH."""
    folders = [*map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)), "/usr/sbin"]
    return shutil.which(name) or shutil.which(name, path=os.pathsep.join(folders))


def missing_part(name):
    """Why the tests that need this program cannot run, or None."""
    if find_spec("psycopg") and program(name):
        return None
    return f"needs the `postgres` extra, and the program `{name}`"


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class _Endpoint:
    port: int

    def url(self, user="app", database="app", **options):
        query = f"?{urlencode(options)}" if options else ""
        return f"postgresql://{user}:{quote(PASSWORD, safe='')}@127.0.0.1:{self.port}/{database}{query}"

    def new_journal(self, **options):
        """The URL of a journal in a schema of its own. `options` are further parameters."""
        return self.url(**{"schema": f"test_{os.urandom(6).hex()}", **options})


class _Service(_Endpoint):
    """Neither program runs as root."""

    def __init__(self):
        self.port = _free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="ferrule-pg-"))
        self._as_user = {"cwd": self.folder}
        if os.geteuid() == 0:
            shutil.chown(self.folder, "nobody")
            self._as_user["user"] = "nobody"


class Postgres(_Service):
    """A new server, with the role and the database `app`. `settings` go to its configuration."""

    def __init__(self, **settings):
        super().__init__()
        self._settings = {"listen_addresses": "127.0.0.1", "unix_socket_directories": "", **settings}

    def __enter__(self):
        (self.folder / "password").write_text(PASSWORD)
        options = (
            "-U",
            "admin",
            "--pwfile",
            "password",
            "-A",
            "scram-sha-256",
            "-E",
            "UTF8",
            "--locale",
            "C",
        )
        self._run("initdb", "-D", "data", "--no-sync", *options)
        with (self.folder / "data" / "postgresql.conf").open("a") as file:
            for name, value in {**self._settings, "port": self.port}.items():
                print(f"{name} = '{value}'", file=file)
        self.start()
        self.execute(f"CREATE ROLE app LOGIN PASSWORD '{PASSWORD}'", database="postgres")
        self.execute("CREATE DATABASE app OWNER app", database="postgres")
        return self

    def __exit__(self, *_):
        with suppress(subprocess.CalledProcessError):  # a test has left it stopped
            self.stop("immediate")
        shutil.rmtree(self.folder)

    def start(self):
        self._run("pg_ctl", "start", "-D", "data", "-w", "-l", "log")

    def stop(self, mode="fast"):
        """ "immediate" is a crash, which the next start recovers from."""
        self._run("pg_ctl", "stop", "-D", "data", "-w", "-m", mode)

    def execute(self, statement, *values, database="app"):
        """The rows of a statement that the superuser runs."""
        import psycopg

        with psycopg.connect(self.url("admin", database), autocommit=True) as connection:
            cursor = connection.execute(statement, values or None)
            return cursor.fetchall() if cursor.description else []

    def _run(self, name, *arguments):
        subprocess.run([program(name), *arguments], check=True, stdout=subprocess.DEVNULL, **self._as_user)


class PgBouncer(_Service):
    """In transaction mode, before `server`."""

    def __init__(self, server, pool_size):
        super().__init__()
        (self.folder / "users").write_text(f'"app" "{PASSWORD}"\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\napp = host=127.0.0.1 port={server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\nlogfile = log\nmax_client_conn = 500\n"
            f"pool_mode = transaction\ndefault_pool_size = {pool_size}\nserver_round_robin = 1\n"
        )

    def __enter__(self):
        self._process = subprocess.Popen([program("pgbouncer"), "-q", "pgbouncer.ini"], **self._as_user)
        while True:
            with suppress(ConnectionError), socket.create_connection(("127.0.0.1", self.port)):
                return self
            if self._process.poll() is not None:
                raise RuntimeError("PgBouncer did not start")
            time.sleep(0.05)

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self.folder)


class Proxy(_Endpoint):
    """Passes bytes to `server` while `is_open` is set, each piece after `delay` seconds."""

    def __init__(self, server):
        self._target = ("127.0.0.1", server.port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = []
        self.port = self._listener.getsockname()[1]
        self.delay = 0.0
        self.loses_answer_to = None  # once: hang up in place of the answer to a request with these bytes
        self.is_open = threading.Event()
        self.is_open.set()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.is_open.set()
        _hang_up(self._listener, *self._sockets)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server, is_doomed = socket.create_connection(self._target), threading.Event()
                self._sockets += [client, server]
                for ends in ((client, server, True), (server, client, False)):
                    threading.Thread(target=self._pass_on, args=(*ends, is_doomed), daemon=True).start()

    def _pass_on(self, source, sink, is_request, is_doomed):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self.is_open.wait()
                time.sleep(self.delay)
                if is_request and self.loses_answer_to and self.loses_answer_to in data:
                    self.loses_answer_to = None
                    is_doomed.set()
                if not is_request and is_doomed.is_set():
                    break
                sink.sendall(data)
        _hang_up(source, sink)


def _hang_up(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
        each.close()
