"""Disposable RabbitMQ and CouchDB servers, on free loopback ports."""

import base64
import json
import os
import signal
import socket
import subprocess
import urllib.error
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pika
import pika.exceptions
import trustme

from support import wait_until

USER, PASSWORD = "tester", "not-a-secret"
VIRTUAL_HOSTS = 40


def installed(name: str) -> Path:
    installer = Path(__file__).parent.parent / "servers"
    return Path(subprocess.check_output([installer], text=True).strip()) / name


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Server:
    """A process group that can be killed, and started again on the same files and ports."""

    command: list[str | Path]

    def __init__(self, name: str, cleanup: ExitStack) -> None:
        self.prefix, self.port = installed(name), free_port()
        self.folder = Path(cleanup.enter_context(TemporaryDirectory(prefix=name)))
        path = f"{self.prefix / 'bin'}:{os.environ['PATH']}"
        self.environment = {"PATH": path, "HOME": str(self.folder), "LANG": "C.UTF-8"}
        self.authority = trustme.CA()
        self.authority.cert_pem.write_to_path(self.folder / "ca.pem")
        own = self.authority.issue_cert("localhost")
        own.cert_chain_pems[0].write_to_path(self.folder / "cert.pem")
        own.private_key_pem.write_to_path(self.folder / "key.pem")
        self.tls_port = free_port()
        self.process: subprocess.Popen[bytes] | None = None

    def spawn(self, command: list[str | Path]) -> subprocess.Popen[bytes]:
        with (self.folder / "output").open("ab") as log:
            return subprocess.Popen(
                command,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def is_up(self) -> bool:
        raise NotImplementedError

    def start(self) -> None:
        process = self.process = self.spawn(self.command)
        wait_until(lambda: process.poll() is not None or self.is_up())
        assert process.poll() is None, (self.folder / "output").read_text()

    def kill(self) -> None:
        if self.process:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.process = None


class Rabbit(Server):
    def __init__(self, cleanup: ExitStack) -> None:
        super().__init__("rabbitmq", cleanup)
        folder, mapper = self.folder, str(free_port())
        hosts = ["/", *(f"v{number}" for number in range(VIRTUAL_HOSTS))]
        self.unused = iter(hosts)
        rights = {"user": USER, "configure": ".*", "write": ".*", "read": ".*"}
        definitions = {
            "users": [{"name": USER, "password": PASSWORD, "tags": []}],
            "vhosts": [{"name": host} for host in hosts],
            "permissions": [{"vhost": host, **rights} for host in hosts],
        }
        (folder / "definitions.json").write_text(json.dumps(definitions))
        (folder / "plugins").write_text("[rabbitmq_consistent_hash_exchange].")
        (folder / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = 127.0.0.1:{self.port}\n"
            f"listeners.ssl.1 = 127.0.0.1:{self.tls_port}\n"
            f"ssl_options.cacertfile = {folder}/ca.pem\n"
            f"ssl_options.certfile = {folder}/cert.pem\n"
            f"ssl_options.keyfile = {folder}/key.pem\n"
            "ssl_options.verify = verify_peer\n"
            "ssl_options.fail_if_no_peer_cert = true\n"
            "definitions.import_backend = local_filesystem\n"
            f"definitions.local.path = {folder}/definitions.json\n"
        )
        loopback = "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}"
        settings = {
            "NODENAME": "rabbit@localhost",
            "DIST_PORT": free_port(),
            "MNESIA_BASE": folder / "data",
            "LOG_BASE": folder / "log",
            "PID_FILE": folder / "pid",
            "ENABLED_PLUGINS_FILE": folder / "plugins",
            "CONF_ENV_FILE": folder / "absent",
            "CONFIG_FILE": folder / "rabbitmq.conf",
            "SERVER_ADDITIONAL_ERL_ARGS": loopback,
            "CTL_ERL_ARGS": loopback,
        }
        self.environment |= {f"RABBITMQ_{name}": str(value) for name, value in settings.items()}
        self.environment |= {"ERL_EPMD_ADDRESS": "127.0.0.1", "ERL_EPMD_PORT": mapper}
        self.programs = self.prefix / "lib/rabbitmq/sbin"
        self.command = [self.programs / "rabbitmq-server"]
        epmd = cleanup.enter_context(self.spawn([self.prefix / "bin/epmd", "-port", mapper]))
        cleanup.callback(epmd.kill)
        cleanup.callback(self.kill)
        self.start()

    def url(self, host: str = "/") -> str:
        return f"amqp://{USER}:{PASSWORD}@127.0.0.1:{self.port}/{host.replace('/', '%2f')}"

    def is_up(self) -> bool:
        with suppress(pika.exceptions.AMQPError):
            pika.BlockingConnection(pika.URLParameters(self.url())).close()
            return True
        return False

    def control(self, *arguments: str) -> str:
        command: list[str | Path] = [self.programs / "rabbitmqctl", "--silent", *arguments]
        return subprocess.check_output(command, env=self.environment, text=True)


class Couch(Server):
    def __init__(self, cleanup: ExitStack) -> None:
        super().__init__("couchdb", cleanup)
        folder, home = self.folder, self.prefix / "lib/couchdb"
        (folder / "vm.args").write_text("-kernel error_logger silent\n+Bd -noinput\n")
        (folder / "local.ini").write_text(
            f"[couchdb]\nsingle_node = true\ndatabase_dir = {folder}\nview_index_dir = {folder}\n"
            f"[chttpd]\nbind_address = 127.0.0.1\nport = {self.port}\n"
            f"[ssl]\nenable = true\nport = {self.tls_port}\n"
            f"cert_file = {folder}/cert.pem\nkey_file = {folder}/key.pem\n"
            f"[admins]\n{USER} = {PASSWORD}\n[log]\nlevel = error\n"
        )
        self.environment["COUCHDB_INI_FILES"] = f"{home}/etc/default.ini {folder}/local.ini"
        self.environment["COUCHDB_ARGS_FILE"] = f"{folder}/vm.args"
        self.command = [home / "bin/couchdb"]
        cleanup.callback(self.kill)
        self.start()

    def url(self, database: str = "") -> str:
        return f"http://{USER}:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def ask(self, method: str, path: str, body: object = None) -> Any:
        """The reply's JSON, whatever its status."""
        login = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        request = urllib.request.Request(
            f"http://127.0.0.1:{self.port}/{path}",
            data=None if body is None else json.dumps(body).encode(),
            headers={"Authorization": f"Basic {login}", "Content-Type": "application/json"},
            method=method,
        )
        try:
            reply = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
        except urllib.error.HTTPError as error:
            reply = error
        with reply:
            return json.load(reply)

    def is_up(self) -> bool:
        with suppress(OSError):
            return "db_name" in self.ask("GET", "_users")
        return False


if __name__ == "__main__":
    # For the benchmarks: prints both URLs, and serves until its input ends.
    with ExitStack() as stack:
        print(Rabbit(stack).url(), Couch(stack).url(), flush=True)
        with suppress(EOFError):
            input()
