"""`sheetbend bench` as a user runs it."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest

from sheetbend.bench.plan import ENDINGS
from sheetbend.cli import main
from tests.support.careless import Careless
from tests.support.programs import PATIENCE, free_port, wait_until
from tests.support.server import SHEETBEND, Server, sheetbend


def bench(*words):
    result = sheetbend("bench", *words, "--json", "--timeout", 30)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


def test_churn_with_no_url_loses_nothing_and_writes_a_page(tmp_path):
    page = tmp_path / "report.html"
    report = bench("churn", "--seconds", 0.5, "--concurrency", 8, "--processes", 2, "--workers", 2, "--html", page)
    assert list(report["endings"]) == list(ENDINGS["tls"])
    assert report["sessions"] >= 8
    assert report["sessions_per_second"] == pytest.approx(report["sessions"] / report["seconds"], rel=0.05)
    assert (report["answers_lost"], report["resolutions_lost"], report["errors"]) == (0, 0, {})
    assert report["resolutions_checked"] >= report["answers"] > 0
    assert report["answer_ms"]["p1"] >= 45  # the upstream's delay
    assert report["server"]["cpu_us_per_session"] > 0
    assert report["server"]["counters"]["queries_pending"] == 0
    text = page.read_text()
    plots = [ElementTree.fromstring(f"<svg{part.split('</svg>')[0]}</svg>") for part in text.split("<svg")[1:]]
    assert len(plots) == 5
    assert "src=" not in text
    assert "href=" not in text


def test_load_with_no_url_prints_a_table():
    result = sheetbend("bench", "load", "--seconds", 0.5, "--transport", "udp", "--misses", 50, "--timeout", 30)
    assert (result.returncode, result.stderr) == (0, "")
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert "Answers lost 0" in lines
    assert any(line.startswith("Resolutions lost 0 of") for line in lines)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_nothing_behind(number, tmp_path):
    scratch = tmp_path / "t"
    scratch.mkdir()
    command = [*SHEETBEND, "bench", "churn", "--seconds", "100", "--rate", "5"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=os.environ | {"TMPDIR": str(scratch)}) as process:
        try:
            family = wait_until(lambda: family_at_work(process), "a client process")
        finally:
            process.send_signal(number)
        assert process.communicate(timeout=PATIENCE)[1] == b""
    assert process.returncode == 130
    wait_until(lambda: not any(map(alive, family)), "the processes to end")
    assert not list(scratch.iterdir())


def family_at_work(process):
    assert process.poll() is None, process.stderr.read()
    family = psutil.Process(process.pid).children(recursive=True)
    with suppress(psutil.Error):
        return any("sheetbend.bench.worker" in member.cmdline() for member in family) and family


def alive(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("scheme", ["tls", "quic"])
def test_trust(scheme, tmp_path, upstream, capsys):
    with Server(tmp_path, f"udp://127.0.0.1:{upstream.port}", [scheme]) as server:
        words = ["bench", "churn", server.url(scheme), "--seconds", "0.1", "--concurrency", "1", "--timeout", "30"]
        assert main(words) == 1
        message = capsys.readouterr().err
        assert message.count("\n") == 1
        assert "certificate not trusted" in message
        assert main([*words, "--insecure"]) == 0

        own = Path(os.environ["XDG_STATE_HOME"]) / "sheetbend"
        own.mkdir(parents=True)
        shutil.copy(server.ca_file, own)
        capsys.readouterr()
        assert main([*words, "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["server"]["cpu_seconds"] > 0  # found by its port
        words[2] += "#other.example"
        assert main(words) == 1


async def test_a_given_server_is_asked_one_name_or_those_of_a_file(tmp_path):
    names = tmp_path / "names"
    names.write_bytes(b"\xef\xbb\xbfOne.example\r\n\r\n# a comment\r\ntwo.example. aaaa\r\n")
    for words, asked in (
        ([], {"example.com. IN A"}),
        (["--names", names], {"one.example. IN A", "two.example. IN AAAA"}),
    ):
        server = Careless()
        async with server.listening() as target:
            await asyncio.to_thread(bench, "churn", target.endpoint, "--seconds", 0.1, "--concurrency", 2, *words)
        assert set(server.questions) == asked


@pytest.mark.parametrize("scheme", ENDINGS)
def test_an_unreachable_server_is_one_message(scheme, capsys):
    url = f"{scheme}://127.0.0.1:{free_port()}"
    assert main(["bench", "load", url, "--json", "--insecure"]) == 1
    output, message = capsys.readouterr()
    assert output == ""
    assert message.startswith(f"sheetbend: cannot use {url}")
    assert message.endswith(": connection refused\n")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("churn ftp://127.0.0.1", "unknown scheme"),
        ("churn 127.0.0.1:1", "UDP has no sessions"),
        ("churn tls://127.0.0.1:1 --ending goaway", "tls:// has no ending 'goaway'"),
        ("churn tcp://127.0.0.1:1 --resume", "no handshake to resume"),
        ("churn tls://127.0.0.1:1 --misses 5", "--misses is for the server that the benchmark starts"),
        ("churn --names words", "--names needs a URL"),
        ("load tls://127.0.0.1:1 --names missing", "missing: No such file"),
        ("load tls://127.0.0.1:1 --names empty", "empty: holds no names"),
        ("load tls://127.0.0.1:1 --names words", "words: line 2: "),
        ("load tls://127.0.0.1:1 --ca-file words", "words: the CA file must hold certificates"),
        ("load quic://127.0.0.1:1 --ca-file missing", "missing: No such file"),
        ("load --html missing/page.html", "cannot write a file there"),
    ],
)
def test_mistakes(words, said, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").write_text("\n")
    (tmp_path / "words").write_text("good.example\nbad.example NOTATYPE\n")
    assert main(["bench", *words.split()]) == 2
    assert said in capsys.readouterr().err


@pytest.mark.parametrize("value", ["0", "-1", "nan", "inf", "soon"])
def test_a_bad_number_is_refused(value, capsys):
    with pytest.raises(SystemExit):
        main(["bench", "churn", f"--seconds={value}"])
    assert "must be a number from 0.01 to 86,400" in capsys.readouterr().err
