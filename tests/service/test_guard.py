import os
import re
import signal
import socket
import subprocess
import sys

import httpx
import pytest

from rarekin.service import guard, scorer
from rarekin.service.guard import Admission

PATHS = ["/", "/queue", "/progress", "/desk.js", "/cases", "/verdicts", "/verdicts.csv", "/docs", "/other"]


def test_everything_but_health_needs_the_token(serve, model, claims):
    with serve(model, claims.new[:3]) as client:
        right = client.headers.pop("authorization")
        for headers in ({}, {"authorization": right[:-1]}, {"authorization": "Bearer é".encode()}):
            statuses = {client.get(path, headers=headers).status_code for path in PATHS}
            statuses |= {
                client.post(path, headers=headers).status_code for path in ("/predict", "/learn", "/batches")
            }
            assert statuses == {401}
        assert client.get("/health").status_code == 200
        assert client.get("/?token=wrong").status_code == 401
        cookie = client.get(client.link).headers["set-cookie"]
        assert "HttpOnly" in cookie
        assert right.split()[1] not in cookie
        assert [client.get(path).status_code for path in PATHS] == [200] * 7 + [404] * 2
        policy = client.get("/").headers["content-security-policy"]
        assert policy.startswith("default-src 'none'")
        assert "unsafe" not in policy

        verdict = {"id": "01001", "verdict": "yes"}
        for origin in ("http://other.test", "null", "http://127.0.0.1:1"):
            assert client.post("/verdicts", json=verdict, headers={"origin": origin}).status_code == 403
        for host in ("other.test", "127.0.0.1.other.test", "192.0.2.1"):
            assert client.get("/cases", headers={"host": host}).status_code == 400
        assert client.get("/verdicts").json() == {"verdicts": []}


def test_a_large_body_is_refused_with_or_without_its_length(serve, model):
    with serve(model) as client:
        for content in (b" " * 10_000_001, (b" " * 1_000_000 for _ in range(11))):
            assert client.post("/predict", content=content).status_code == 413
        with socket.create_connection(("127.0.0.1", client.base_url.port), timeout=20) as connection:
            lines = ["POST /batches?name=a.csv HTTP/1.1", "host: localhost", "content-length: 100000001"]
            connection.sendall(
                "\r\n".join([*lines, f"authorization: {client.headers['authorization']}", "", ""]).encode()
            )
            assert b" 413 " in connection.recv(100)


def test_an_unexpected_error_logs_no_row(serve, model, monkeypatch, caplog):
    with serve(model) as client:
        monkeypatch.setattr(scorer.Scorer, "score", lambda self, rows, reasons: {}[str(rows)])
        assert client.post("/predict", json={"rows": [{"name": "Ann Lee"}]}).status_code == 500
    assert "KeyError" in caplog.text
    assert "Ann Lee" not in caplog.text


def test_the_printed_link_expires_and_a_remote_server_takes_its_names(monkeypatch):
    admission = Admission(token="secret", hosts=["desk.test"], is_remote=True)
    assert admission.opens(admission.new_link_key())
    monkeypatch.setattr(guard, "LINK_SECONDS", -1)
    assert not admission.opens(admission.new_link_key())
    hosts = ["Desk.test:443", "192.0.2.1:80", "[::1]:80", "other.test", ""]
    assert list(map(admission.allows_host, hosts)) == [True, True, True, False, False]


def test_a_port_in_use_and_a_remote_host_without_a_token_are_clear_errors(rarekin, model, monkeypatch):
    monkeypatch.delenv("RAREKIN_TOKEN", raising=False)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "in use. Give another --port" in rarekin("serve", model, "--port", port, expect=2).stderr
    monkeypatch.setattr("rarekin.service.server.listen", lambda *_: pytest.fail("It must not listen."))
    assert "Set RAREKIN_TOKEN" in rarekin("serve", model, "--host", "0.0.0.0", expect=2).stderr


@pytest.mark.skipif(sys.platform == "win32", reason="It needs SIGKILL")
def test_an_acknowledged_verdict_survives_a_kill_and_the_log_holds_no_secret(serve, model, claims, rarekin):
    command = [sys.executable, "-m", "rarekin", "serve", model, claims.new_file, "--port", "0"]
    environment = os.environ | {"RAREKIN_TOKEN": "chosen-token"}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = next(line for line in process.stderr if "http://" in line)
            link = httpx.URL(re.search(r"http://\S+", said)[0])
            with httpx.Client(base_url=link.copy_with(query=None), trust_env=False, timeout=100) as client:
                assert client.get(link).status_code == 303
                row = {"amount": 5, "age": 30, "channel": "pigeon"}
                assert client.post("/predict", json={"rows": [row] * 50}).status_code == 200
                assert "Stop it first" in rarekin("update", model, "--forget", "00001", expect=2).stderr
                for id in claims.new["claim"][:10]:
                    client.post("/verdicts", json={"id": id, "verdict": "no"}).raise_for_status()
        finally:
            process.send_signal(signal.SIGKILL)
        assert not re.search("chosen-token|pigeon|01001", said + process.stderr.read())
    with serve(model) as client:
        assert [each["id"] for each in client.get("/verdicts").json()["verdicts"]] == claims.new["claim"][
            :10
        ].to_list()
    rarekin("update", model, "--forget", "01001")
