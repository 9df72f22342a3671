"""Certificates as the openssl command makes them, and the records that its client receives."""

import os
import re
import select
import shlex
import socket
import ssl
import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest
from support import BINARY, PATIENCE, Broker, Processes, code_blocks, run, wait_until

CONNECT = b"\x10\x0c\x00\x04MQTT\x04\x02\x00\x00\x00\x00"
CONNACK = b"\x20\x02\x00\x00"
SUBSCRIBE = b"\x82\x08\x00\x01\x00\x03t/#\x00"
P256 = "ec -pkeyopt ec_paramgen_curve:P-256"
VERSIONS = [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3]
# Without a `crlnumber` file, `openssl ca` makes lists of version 1.
CA_CONFIG = "[ca]\ndefault_ca=own\n[own]\ndatabase=index\ndefault_md=sha256\ndefault_crl_days=1\n"


class Site:
    """An authority and a server's certificate, as `man mosquitto-tls` makes them, and a broker."""

    def __init__(self, processes: Processes, directory: Path) -> None:
        self.processes, self.directory = processes, directory
        self.openssl("req -new -x509 -extensions v3_ca -nodes -subj /CN=authority -keyout ca.key -out ca.crt")
        self.issue("localhost", key="rsa:2048")
        (directory / "ca.cnf").write_text(CA_CONFIG)
        (directory / "index").touch()

    def openssl(self, arguments: str) -> str:
        return run("openssl", *shlex.split(arguments), cwd=self.directory, stderr=subprocess.DEVNULL)

    def issue(self, name: str, issuer: str = "ca", key: str = P256, options: str = "") -> None:
        self.openssl(f"req -new -newkey {key} -nodes -subj /CN={name} -keyout {name}.key -out {name}.csr")
        authority = f"-CA {issuer}.crt -CAkey {issuer}.key -CAcreateserial"
        self.openssl(f"x509 -req -in {name}.csr {authority} -out {name}.crt {options}")

    def append(self, name: str, text: str) -> None:
        with (self.directory / name).open("a") as file:
            file.write(text)

    def append_list(self, *revoked: str) -> None:
        command = "ca -config ca.cnf -cert ca.crt -keyfile ca.key"
        for name in revoked:
            self.openssl(f"{command} -revoke {name}.crt")
        self.append("revoked.pem", self.openssl(f"{command} -gencrl"))

    def configure(self, more: str = "", files: str = 'certfile = "localhost.crt", keyfile = "localhost.key"') -> None:
        listener = '[[listeners]]\nbind = "127.0.0.1:0"\nallow_anonymous = true\n'
        tls = f'protocol = "tls"\ntls = {{ {files}{more} }}\n'
        (self.directory / "ringmq.toml").write_text(f"http.tls = {{ {files} }}\n{listener}{listener}{tls}")

    def start(self) -> Broker:
        self.broker = Broker.start(self.processes, self.directory, "--config=ringmq.toml", "--set=log.level=debug")
        return self.broker

    def admits(self, name: str, version: ssl.TLSVersion = ssl.TLSVersion.TLSv1_3) -> bool:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.maximum_version = version
        context.set_ciphers("DEFAULT:@SECLEVEL=0")
        context.load_verify_locations(self.directory / "ca.crt")
        context.load_cert_chain(self.directory / f"{name}.crt", self.directory / f"{name}.key")
        plain = socket.create_connection(("127.0.0.1", self.broker.ports["tls"]), PATIENCE)
        try:
            with context.wrap_socket(plain, server_hostname="localhost") as stream:
                stream.sendall(CONNECT)
                return stream.recv(4) == CONNACK
        except (ssl.SSLError, ConnectionError):
            return False


def next_refusal(capfd: pytest.CaptureFixture[str]) -> str:
    """The broker's log, up to a line about a connection that it closed."""
    log: list[str] = []
    wait_until(lambda: log.append(capfd.readouterr().err) or "closed a connection" in "".join(log))
    return "".join(log)


@pytest.fixture
def site(processes: Processes, tmp_path: Path) -> Site:
    return Site(processes, tmp_path)


@pytest.fixture
def assert_refused(site: Site, capfd: pytest.CaptureFixture[str]) -> Callable[[str, str], None]:
    """Takes the name of a client, and the cause that the broker must log."""

    def check(name: str, cause: str) -> None:
        capfd.readouterr()
        assert not site.admits(name)
        assert cause in next_refusal(capfd)

    return check


@pytest.mark.parametrize("key", ["rsa:2048", P256, "ed25519"])
def test_version_1_certificates_work(site, key):
    site.issue("device", key=key)
    for name in "localhost", "device":
        assert "Version: 1 " in site.openssl(f"x509 -in {name}.crt -noout -text")
    site.configure(', cacertfile = "ca.crt", peer_cert_as_username = "cn"')
    port = str(site.start().ports["tls"])
    assert all(site.admits("device", version) for version in VERSIONS)
    files = ["--cafile", "ca.crt", "--cert", "device.crt", "--key", "device.key"]
    run("mosquitto_sub", "-h", "localhost", "-p", port, *files, "-c", "-i", "a", "-t", "t", "-E", cwd=site.directory)
    assert "device" in run(BINARY, "ctl", "client", "a", cwd=site.directory)


def test_version_1_certificates_are_checked_like_others(site, assert_refused):
    site.issue("device")
    site.issue("expired", options="-days -1")
    site.issue("sha1", options="-sha1")
    site.issue("short", key="rsa:1024")
    site.issue("grandchild", issuer="device")
    site.append("grandchild.crt", site.openssl("x509 -in device.crt"))
    site.openssl("req -new -x509 -nodes -subj /CN=authority -keyout namesake.key -out namesake.crt")
    site.issue("foreign", issuer="namesake")
    site.issue("altered")
    certificate = site.directory / "altered.crt"
    der = ssl.PEM_cert_to_DER_cert(certificate.read_text())
    certificate.write_text(ssl.DER_cert_to_PEM_cert(der.replace(b"altered", b"manager")))
    site.configure(', cacertfile = "ca.crt"')
    site.start()
    assert_refused("expired", "expired")
    assert_refused("sha1", "SHA-1")
    assert_refused("short", "fewer than 2,048 bits")
    assert_refused("grandchild", "an intermediate must be of version 3")
    assert_refused("foreign", "was not signed by the key")
    assert_refused("altered", "was not signed by the key")


def test_a_version_1_certificate_may_come_from_an_intermediate_but_is_no_authority(site, assert_refused):
    site.append("middle.ext", "basicConstraints=CA:TRUE\n")
    site.issue("middle", options="-extfile middle.ext")
    site.issue("device", issuer="middle")
    site.append("device.crt", site.openssl("x509 -in middle.crt"))
    site.issue("stray", issuer="localhost")
    site.append("trusted.pem", site.openssl("x509 -in ca.crt -text") + site.openssl("x509 -in localhost.crt"))
    site.configure(', cacertfile = "trusted.pem"')
    site.start()
    assert site.admits("device")
    assert_refused("stray", "not marked as an authority")


def test_unusual_extensions_do_no_harm(site):
    unusual = "2.25.329800735698586629295641978511506172918=ASN1:NULL"
    limits = "basicConstraints=critical,CA:TRUE,pathlen:2147483647"
    site.openssl(f"req -x509 -nodes -subj /CN=a -addext {limits} -addext {unusual} -keyout a.key -out a.crt")
    site.append("device.ext", unusual)
    site.issue("device", issuer="a", options="-extfile device.ext")
    site.configure(', cacertfile = "a.crt", peer_cert_as_username = "cn"')
    site.start()
    assert site.admits("device")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("-tls1_1 -cipher DEFAULT:@SECLEVEL=0", "neither TLS 1.2"),
        ("-tls1_2 -cipher AES128-SHA", "it needs ECDHE"),
        ("-tls1_3 -groups P-521", "X25519 or P-256"),
        ("-tls1_3 -sigalgs ed25519", "cannot check signatures"),
        ("-tls1_2 -sigalgs ECDSA+SHA384", "cannot check signatures"),
        ("-verify_return_error", "does not trust"),
        ("-tls1_2", "sent no certificate"),
    ],
)
def test_a_failed_handshake_gets_its_cause(site, capfd, options, cause):
    site.issue("localhost")
    site.configure(', cacertfile = "ca.crt"')
    address = f"127.0.0.1:{site.start().ports['tls']}"
    with pytest.raises(subprocess.CalledProcessError):
        site.openssl(f"s_client -quiet -connect {address} {options}")
    assert cause in next_refusal(capfd)


def test_an_appended_list_revokes(site, assert_refused):
    site.issue("stolen")
    site.issue("honest")
    site.append_list()
    assert "Version 1 " in site.openssl("crl -in revoked.pem -noout -text")
    site.configure(', cacertfile = "ca.crt", crlfile = "revoked.pem"')
    site.start()
    assert site.admits("stolen")
    site.append_list("stolen")
    run(BINARY, "ctl", "reload", cwd=site.directory)
    assert site.admits("honest")
    assert_refused("stolen", "is revoked")


def test_a_self_signed_certificate_may_be_the_cacertfile(site, assert_refused):
    for name in "device", "impostor":
        site.openssl(f"req -x509 -newkey {P256} -nodes -subj /CN=device -keyout {name}.key -out {name}.crt")
    site.configure(', cacertfile = "device.crt"')
    site.start()
    assert all(site.admits("device", version) for version in VERSIONS)
    assert_refused("impostor", "not from a trusted authority")


def test_the_certificate_of_getting_started_works_in_rustls_and_openssl(site):
    [command] = [block for block in code_blocks("docs/getting-started.md", "sh") if block.startswith("openssl")]
    run("sh", "-ec", command, cwd=site.directory)
    site.configure(files='certfile = "server.pem", keyfile = "server.key"')
    port = str(site.start().ports["tls"])
    tls = ["--mqtt", f"localhost:{port}", "--transport", "tls", "--ca-file", "server.pem"]
    run(f"{BINARY}-bench", *tls, "ping-pong", "--warm-up", "0s", "--duration", "100ms", cwd=site.directory)
    run("mosquitto_pub", "-h", "localhost", "-p", port, "--cafile", "server.pem", "-t", "t", "-n", cwd=site.directory)
    run(BINARY, "ctl", "status", cwd=site.directory)


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("rsa:1024", "fewer than 2,048 bits"),
        ("ec -pkeyopt ec_paramgen_curve:P-521", "not of a supported type"),
        ("ed448", "not of a supported type"),
    ],
)
def test_an_unusable_key_gets_its_cause(site, key, cause):
    site.issue("localhost", key=key)
    site.configure()
    command = [BINARY, "check", "--config", "ringmq.toml"]
    check = subprocess.run(command, cwd=site.directory, capture_output=True, text=True, check=False)
    assert check.returncode == 1
    assert "localhost.crt: line 1: " in check.stderr
    assert cause in check.stderr


def record_lengths(site: Site, payload_lengths: list[int], *options: str) -> list[int]:
    """Every record that `openssl s_client` gets, up to the end of some retained messages."""
    site.configure()
    ports = site.start().ports
    for index, length in enumerate(payload_lengths):
        message = ["-t", f"t/{index}", "-m", "x" * (length - 1) + "~"]
        run("mosquitto_pub", "-h", "127.0.0.1", "-p", str(ports["tcp"]), "-r", "-q", "1", *message)
    command = ["openssl", "s_client", "-quiet", "-no_ign_eof", "-msg", "-msgfile", "trace", *options]
    command += ["-connect", f"127.0.0.1:{ports['tls']}"]
    with subprocess.Popen(command, cwd=site.directory, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
        client.stdin.write(CONNECT + SUBSCRIBE)
        client.stdin.flush()
        received = b""
        while received.count(b"x~") < len(payload_lengths):
            assert select.select([client.stdout], [], [], PATIENCE)[0]
            received += (chunk := os.read(client.stdout.fileno(), 1 << 16))
            assert chunk
    headers = re.findall(r"<<<.*RecordHeader.*\n +.. .. .. (..) (..)", (site.directory / "trace").read_text())
    return [int(high + low, 16) for high, low in headers]


@pytest.mark.parametrize("asked", [512, 1024, 4096])
@pytest.mark.parametrize(("version", "overhead"), [("-tls1_2", 24), ("-tls1_3", 17)])
def test_no_record_is_longer_than_the_client_asked(site, version, overhead, asked):
    lengths = record_lengths(site, [200] * 10 + [20_000], version, "-maxfraglen", str(asked))
    assert max(lengths) == asked + overhead


def test_a_tls_1_2_client_that_does_not_ask_gets_small_records(site):
    site.issue("localhost")
    assert max(record_lengths(site, [200] * 10, "-tls1_2")) <= 512 + 24


def test_openssl_with_tls_1_3_gets_packets_joined(site):
    assert max(record_lengths(site, [1000] * 10)) > 10_000
