"""`sheetbend bench` as a user runs it."""

import asyncio
import json
import os
import shutil
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest

from sheetbend.bench.plan import ENDINGS
from sheetbend.commands.cli import main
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
    assert report["server"]["program"] == "sheetbend"
    assert report["server"]["counters"]["queries_pending"] == 0
    text = page.read_text()
    plots = [ElementTree.fromstring(f"<svg{part.split('</svg>')[0]}</svg>") for part in text.split("<svg")[1:]]
    assert len(plots) == 7
    assert "src=" not in text
    assert "href=" not in text


def test_load_with_no_url_prints_a_table():
    result = sheetbend("bench", "load", "--seconds", 0.1, "--transport", "udp", "--misses", 50, "--timeout", 30)
    assert (result.returncode, result.stderr) == (0, "")
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert "Answers lost 0" in lines
    assert any(line.startswith("Resolutions lost 0 of") for line in lines)


@pytest.mark.parametrize("flags", [[], ["--json"]])
async def test_the_page_is_written_though_the_reader_of_the_output_has_left(flags, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    async with Careless().listening() as target:
        words = ["bench", "churn", str(target.endpoint), "--seconds", "0.1", "--html", tmp_path / "page", *flags]
        process = await asyncio.create_subprocess_exec(*SHEETBEND, *words, stdout=writer, stderr=subprocess.PIPE)
        os.close(writer)
        assert ((await process.communicate())[1], process.returncode) == (b"", 141)
    assert (tmp_path / "page").read_text().endswith("</html>\n")


async def test_several_servers_take_turns_and_show_their_losses_side_by_side(tmp_path):
    port, page, turns = free_port(), tmp_path / "page", []

    def server(name, drops):
        def note(response):  # the run's own names begin with a serial number
            if len(response.question[0].name) == 5 and turns[-1:] != [name]:
                turns.append(name)

        return Careless(drops=drops, upstream=port, spoil=note).listening()

    async with server("careless", True) as careless, server("careful", False) as careful:
        urls = [str(careless.endpoint), str(careful.endpoint)]
        pace = ["--seconds", 0.3, "--rounds", 3, "--rate", 20, "--queries", 1, "--ending", "wait,half-close"]
        named = [f"Old <one>={urls[0]}", urls[1]]
        words = ["churn", *named, "--upstream", f"127.0.0.1:{port}", "--delay", 400, "--html", page, *pace]
        bad, good = await asyncio.to_thread(bench, *words)
    assert turns == ["careless", "careful", "careless", "careful"]  # AB BA AB
    assert [bad["url"], good["url"]] == urls
    assert [(each["sessions"], each["resolutions_checked"]) for each in (bad, good)] == [(6, 6), (6, 6)]
    assert [(each["answers_lost"], each["resolutions_lost"]) for each in (bad, good)] == [(3, 3), (0, 0)]
    assert not good["settings"]["own_server"]
    text = page.read_text()
    assert bad["name"] == "Old <one>"
    assert good["name"].endswith(f" at {urls[1]}")
    assert '<p class="allowed">Old &lt;one&gt;: It dropped 3 answers after the client' in text
    assert f'<p class="clean">{good["name"]} lost no answer and no resolution' in text
    assert '<td data-column="Old &lt;one&gt;">3 of 3</td>' in text
    for fact in (good["date"][:10], "sheetbend bench churn &#x27;Old", "400 ms", good["versions"]["OpenSSL"]):
        assert fact in text
    assert all("Old &lt;one&gt;" in plot and good["server"]["program"] in plot for plot in text.split("<svg")[1:])


async def test_a_server_that_does_not_forward_to_the_upstream_gets_no_flood():
    server = Careless()
    async with server.listening() as target:
        words = ["bench", "churn", str(target.endpoint), "--upstream", f"127.0.0.1:{free_port()}", "--timeout", "0.6"]
        done = await asyncio.to_thread(sheetbend, *words)
    assert done.returncode == 1
    assert "does not forward bench.example to the upstream" in done.stderr
    assert server.questions.total() <= 3


@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM])
def test_an_upstream_port_that_is_taken_is_one_message(kind, capsys):
    with socket.socket(type=kind) as taken:
        taken.bind(("127.0.0.1", free_port()))
        assert main(["bench", "load", "tcp://127.0.0.1:1", "--upstream", f"127.0.0.1:{taken.getsockname()[1]}"]) == 1
    assert capsys.readouterr().err.endswith("Address already in use\n")


async def test_a_ramp_says_when_no_rate_holds(tmp_path):
    async with Careless(delay=0.05).listening() as target:
        words = ["load", target.endpoint, "--ramp", "--rate", 200, "--seconds", 0.1, "--max-latency", 10]
        report = await asyncio.to_thread(bench, *words, "--html", tmp_path / "page")
    assert report["ramp"]["rate"] is None
    assert [(step["rate"], step["held"]) for step in report["ramp"]["steps"]] == [(200, False)] * 2 + [(100, False)] * 2
    assert 'class="lost">none</td>' in (tmp_path / "page").read_text()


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
        return any("sheetbend.bench.worker" in " ".join(member.cmdline()) for member in family) and family


def alive(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def test_trust(tmp_path, upstream, capsys):
    own = Path(os.environ["XDG_STATE_HOME"]) / "sheetbend"
    server = Server(tmp_path, f"udp://127.0.0.1:{upstream.port}", ["tls", "quic"])
    server.prefix = ["env", f"XDG_STATE_HOME={tmp_path / 'another user'}"]  # our own server's CA would be trusted
    with server:
        urls = [server.url("tls"), server.url("quic")]
        words = ["bench", "churn", "--seconds", "0.1", "--concurrency", "1", "--timeout", "30", "--rounds", "1"]
        for url in urls:
            assert main([*words, url]) == 1
            message = capsys.readouterr().err
            assert message.count("\n") == 1
            assert "certificate not trusted" in message
        assert main([*words, *urls, "--insecure"]) == 0

        own.mkdir(parents=True)
        shutil.copy(server.ca_file, own)
        capsys.readouterr()
        assert main([*words, *urls, "--json"]) == 0
        reports = json.loads(capsys.readouterr().out)
        assert [report["server"]["cpu_seconds"] > 0 for report in reports] == [True, True]  # found by their ports
        for url in urls:
            assert main([*words, f"{url}#other.example"]) == 1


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
        ("load tls://127.0.0.1:1 --delay 5", "or give --upstream"),
        ("load tls://127.0.0.1:1 --upstream 127.0.0.1:2 --workers 2", "--workers is for the server that the"),
        ("load tls://127.0.0.1:1 --upstream dns.example", "--upstream: 'dns.example' must give an IP address"),
        ("load tls://127.0.0.1:1 --upstream tls://127.0.0.1:2", "--upstream takes an address and a port"),
        ("churn tls://127.0.0.1:1 udp://127.0.0.1:1", "UDP has no sessions"),
        ("churn quic://127.0.0.1:1 --ending slow-reader", "quic:// has no ending 'slow-reader'"),
        ("churn --pause 5", "--pause needs --ending slow-reader"),
        ("load --max-latency 5", "--max-latency needs --ramp"),
        ("load --ramp --rounds 2", "--rounds does not go with --ramp"),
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
