"""Real Redis, PostgreSQL and PgBouncer servers on free loopback ports."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def find_program(name):
    """A server's path. Its absence is a skip on a laptop and a failure under CI."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    conda = Path(__file__).parents[2] / ".venv/servers/bin"
    path = os.pathsep.join([os.environ["PATH"], *map(str, debian), "/usr/sbin", str(conda)])
    if found := shutil.which(name, path=path):
        return found
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is missing: run scripts/test")
    return None


def wait_until(ready, process, seconds=60):
    deadline = time.monotonic() + seconds
    while not ready():
        assert process.poll() is None, f"{process.args[0]} exited with {process.returncode}"
        assert time.monotonic() < deadline, f"{process.args[0]} did not start"
        time.sleep(0.02)


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Server:
    stop_signal = signal.SIGKILL

    def __init__(self):
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="threadbridge-test-"))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def stop(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait()


class RedisServer(Server):
    def __init__(self, *options):
        super().__init__()
        self._options = options

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"

    def start(self):
        options = ["--port", str(self.port), "--bind", "127.0.0.1", "--save", ""]
        options += self._options
        self.process = subprocess.Popen(
            [find_program("redis-server"), *options], cwd=self.folder, stdout=subprocess.DEVNULL
        )
        wait_until(lambda: listening(self.port), self.process)


class PostgresServer(Server):
    stop_signal = signal.SIGQUIT

    def __init__(self, *, fsync=False, tls=False, log=Path(os.devnull)):
        super().__init__()
        self.log = log
        self._fsync = "on" if fsync else "off"
        self._databases = 0
        self._bin = Path(find_program("initdb")).resolve().parent
        # PostgreSQL refuses to run as root.
        self._as = {"user": "nobody", "cwd": self.folder} if os.geteuid() == 0 else {}
        if self._as:
            shutil.chown(self.folder, "nobody")
        self._run("initdb", "-D", self.folder / "data", "-U", "test", "-E", "UTF8", "--no-sync")
        self._tls = "on" if tls else "off"
        if tls:
            self._make_certificate()

    def start(self):
        settings = [f"fsync={self._fsync}", "listen_addresses=127.0.0.1", "max_connections=200"]
        settings += [f"ssl={self._tls}", "log_lock_waits=on"]
        command = [
            self._bin / "postgres",
            "-D",
            self.folder / "data",
            "-p",
            str(self.port),
            "-k",
            "",
        ]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [*command, *(f"--{setting}" for setting in settings)], stderr=log, **self._as
            )
        wait_until(lambda: self._run("pg_isready", *self._client, check=False) == 0, self.process)

    def new_database(self, name=None, template=None):
        self._databases += 1
        name = name or f"db{self._databases}"
        self._run("createdb", *self._client, f"--template={template or 'template1'}", name)
        return f"postgresql://test@127.0.0.1:{self.port}/{name}"

    def _make_certificate(self):
        """Self-signed, and for 127.0.0.1 alone."""
        self.certificate, key = self.folder / "data/server.crt", self.folder / "data/server.key"
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
        names = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
        files = ["-keyout", key, "-out", self.certificate]
        self._run(find_program("openssl"), *request.split(), *names.split(), *files)

    @property
    def _client(self):
        return ["-h", "127.0.0.1", "-p", str(self.port), "-U", "test"]

    def _run(self, program, *arguments, check=True):
        command = [self._bin / program, *arguments]
        return subprocess.run(command, capture_output=True, check=check, **self._as).returncode


class PgBouncer(Server):
    """With its own defaults, but for `settings`."""

    def __init__(self, postgres, **settings):
        super().__init__()
        self._postgres = postgres
        self._settings = {
            "listen_addr": "127.0.0.1",
            "listen_port": self.port,
            "unix_socket_dir": "",
            "auth_type": "any",
            **settings,
        }

    def new_database(self):
        return self._postgres.new_database().replace(f":{self._postgres.port}/", f":{self.port}/")

    def start(self):
        lines = ["[databases]", f"* = host=127.0.0.1 port={self._postgres.port} user=test"]
        lines += ["[pgbouncer]", *(f"{name} = {value}" for name, value in self._settings.items())]
        (self.folder / "pgbouncer.ini").write_text("\n".join(lines))
        self.folder.chmod(0o755)
        self.process = subprocess.Popen(
            [find_program("pgbouncer"), "--quiet", self.folder / "pgbouncer.ini"],
            # It refuses to run as root.
            user="nobody" if os.geteuid() == 0 else None,
        )
        wait_until(lambda: listening(self.port), self.process)


class Nginx(Server):
    """A proxy as its manual sets one up. It takes turns among `ports`, under the path /bridge/."""

    def __init__(self, *ports):
        super().__init__()
        self._ports = ports

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/bridge"

    def start(self):
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (self.folder / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid nginx.pid; events {{}}
            http {{
                access_log off;
                {" ".join(f"{kind}_temp_path {kind};" for kind in kinds)}
                upstream doors {{ {" ".join(f"server 127.0.0.1:{p};" for p in self._ports)} }}
                server {{
                    listen 127.0.0.1:{self.port};
                    client_max_body_size 4m;
                    location /bridge/ {{
                        proxy_pass http://doors/;
                        proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
                    }}
                }}
            }}""")
        options = ["-p", self.folder, "-c", "nginx.conf", "-e", "error.log"]
        self.process = subprocess.Popen([find_program("nginx"), *options])
        wait_until(lambda: listening(self.port), self.process)
