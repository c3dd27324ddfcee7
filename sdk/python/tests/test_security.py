import secrets
import subprocess
from pathlib import Path

import pytest

import shardwright
from shardwright import Client, Ownership, Worker
from shardwright.testing import Cluster, wait_until


def issue(name: str, role: str | None = None) -> None:
    """Makes NAME.pem and NAME.key: an authority, or with a role a certificate of the authority `ca`."""
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    command += f" -keyout {name}.key -out {name}.pem -subj /OU={role}/CN={name}"
    if role:
        command += " -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE"
        command += " -addext extendedKeyUsage=serverAuth,clientAuth -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(command.split(), check=True, capture_output=True)


def test_tls_certificates_and_tokens(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, caplog: pytest.LogCaptureFixture
) -> None:
    monkeypatch.chdir(tmp_path)
    for name, role in [("ca", None), ("other", None), ("member", "peer"), ("alice", "admin")]:
        issue(name, role)
    token = secrets.token_hex(32)
    Path("tokens").write_text(f"worker {token}\n")
    Path("worker.token").write_text(f"{token}\n")
    flags = "--tls-ca ca.pem --tls-cert member.pem --tls-key member.key --tls-client-ca ca.pem --tokens-file tokens"
    with Cluster(server_flags=flags.split(), tls_ca="ca.pem", tls_cert="alice.pem", tls_key="alice.key") as cluster:
        monkeypatch.setenv("SHARDWRIGHT_ENDPOINTS", cluster.endpoints[0])
        monkeypatch.setenv("SHARDWRIGHT_TLS_CA", "ca.pem")
        monkeypatch.setenv("SHARDWRIGHT_TOKEN_FILE", "worker.token")
        ownerships: list[Ownership] = []
        with Worker(Client(), "w1", ownerships.append):
            cluster.create_collection("books", 1)
            assert wait_until(lambda: ownerships)[0].commit("over TLS") == 1
        assert cluster.client.history(collection="books", changes=True)[0].cause.actor == "alice"

        assert token not in repr(by_token := Client(token=token))
        with pytest.raises(shardwright.DeniedError):
            by_token.drop_collection("books")
        with pytest.raises(shardwright.UnauthenticatedError):
            Worker(Client(token=secrets.token_hex(32)), "w2").run()
        Worker(Client(token=secrets.token_hex(32)), "w3").start()
        wait_until(lambda: "node w3 has ended: this member does not know that access token" in caplog.text)
        assert "node w2 has ended" not in caplog.text, "`run` has said so already"
        with pytest.raises(shardwright.Error, match="certificate"):
            Client(tls_ca=Path("other.pem"), timeout=2).status()
        with pytest.raises(shardwright.InvalidError, match=r"missing\.pem"):
            Client(tls_ca="missing.pem")
        with pytest.raises(shardwright.InvalidError, match="tls_key"):
            Client(tls_cert="alice.pem")


def test_a_member_that_refuses_its_flags_is_reported_with_its_log() -> None:
    with pytest.raises(RuntimeError, match="--no-such-flag"):
        Cluster(server_flags=["--no-such-flag"])
