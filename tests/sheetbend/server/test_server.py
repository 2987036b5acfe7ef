import asyncio
import gc
import logging
import resource
import signal
import socket
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import dns.asyncquery
import dns.message
import dns.rcode
import httpx
import pytest
import uvloop

import sheetbend
from sheetbend.base.unix_socket import connect_unix
from tests.support.programs import PATIENCE, free_port
from tests.support.service import redis_server
from tests.support.upstream import Upstream, address_of
from tests.support.website import Website

SCHEMES = ("udp", "tcp", "tls", "quic", "https", "h3", "http")
LOOPS = pytest.mark.parametrize("new_loop", [asyncio.new_event_loop, uvloop.new_event_loop], ids=["asyncio", "uvloop"])


def forwarding(*urls, **keys):
    forward = [{"upstreams": list(urls), "dnssec": False}]
    return {"listen": [], "forward": forward, "limits": {"resolution_time": PATIENCE}} | keys


def listening(*schemes):
    return [f"{scheme}://127.0.0.1:0" for scheme in schemes]


def ports(server):
    return {urlsplit(url).scheme: urlsplit(url).port for url in server.urls}


def address(reply):
    return reply.answer[0][0].address


async def over_tls(server, name):
    query, context = dns.message.make_query(name, "A"), ssl.create_default_context(cafile=server.ca_file)
    options = {"ssl_context": context, "server_hostname": "localhost"}
    return await dns.asyncquery.tls(query, "127.0.0.1", PATIENCE, ports(server)["tls"], **options)


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.005)


def process_state():
    """All that a server must leave as it found it."""
    loop = asyncio.get_running_loop()
    gc.collect()
    loggers = [logging.root, *map(logging.getLogger, ("sheetbend", "resolver", "boundary", "transports"))]
    return {
        "tasks": asyncio.all_tasks(),
        "timers": [timer for timer in getattr(loop, "_scheduled", ()) if not timer.cancelled()],
        "threads": [thread for thread in threading.enumerate() if thread.name == "sheetbend"],
        "descriptors": sorted(
            str(each.readlink()) for each in list(Path("/proc/self/fd").iterdir()) if each.is_symlink()
        ),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)],
        "mask": signal.pthread_sigmask(signal.SIG_BLOCK, ()),
        "logging": [(logger.level, list(logger.handlers)) for logger in loggers],
        "interpreter": (sys.getswitchinterval(), gc.get_freeze_count(), resource.getrlimit(resource.RLIMIT_NOFILE)),
    }


async def test_port_0_is_shown_announced_and_kept_through_a_reload(upstream):
    config = forwarding(upstream.url, listen=listening(*SCHEMES))
    async with sheetbend.Server(config) as server:
        bound = ports(server)
        assert list(bound) == list(SCHEMES)
        assert (bound["udp"], bound["tls"], bound["https"]) == (bound["tcp"], bound["quic"], bound["h3"])
        assert len(set(bound.values()) - {0}) == 4
        announced = (await server.resolve("_dns.resolver.arpa", "SVCB")).answer[0].to_text()
        assert f'alpn="dot" port="{bound["tls"]}"' in announced
        assert f'alpn="h3" port="{bound["h3"]}"' in announced
        async with httpx.AsyncClient(verify=ssl.create_default_context(cafile=server.ca_file), trust_env=False) as web:
            query = dns.message.make_query("a.example", "A").to_wire()
            page = await web.post(server.urls[4], content=query, headers={"content-type": "application/dns-message"})
        assert f'h3=":{bound["h3"]}"' in page.headers["alt-svc"]
        await server.reload(config | {"listen": listening("tls", "udp")})
        assert ports(server) == {"tls": bound["tls"], "udp": bound["udp"]}
        assert address(await over_tls(server, "b.example")) == address_of("b.example")


@LOOPS
def test_servers_in_several_threads_keep_apart(new_loop):
    async def serve(number, upstream):
        config = forwarding(upstream.url, listen=listening("tls"), local={"records": [f"me.lan A 10.0.0.{number}"]})
        async with sheetbend.Server(config) as server:
            await asyncio.to_thread(all_started.wait, PATIENCE)
            for name in (f"n{each}.t{number}.example" for each in range(10)):
                assert address(await over_tls(server, name)) == address_of(name)
            return address(await server.resolve("me.lan")), (await server.stats())["queries_accepted"], server.ca_file

    def run(number):
        with Upstream() as upstream, asyncio.Runner(loop_factory=new_loop) as runner:
            return runner.run(serve(number, upstream))

    all_started = threading.Barrier(3)
    with ThreadPoolExecutor(3) as pool:
        addresses, accepted, ca_files = zip(*pool.map(run, range(3)), strict=True)
    assert addresses == ("10.0.0.0", "10.0.0.1", "10.0.0.2")
    assert accepted == (11, 11, 11)
    assert len(set(ca_files)) == 3
    assert not any(file.parent.exists() for file in ca_files)


@LOOPS
def test_nothing_is_left_behind_with_every_feature_in_use(new_loop, tmp_path, upstream, caplog):
    async def use(silent, redis, admin):
        config = forwarding(
            f"udp://127.0.0.1:{silent.getsockname()[1]}",  # its requests outlive their resolution
            upstream.url,
            listen=listening(*SCHEMES),
            state_dir=tmp_path / "state",
            limits={"resolution_time": 2},
            admin={"listen": f"127.0.0.1:{admin}"},
            cache={"shared": redis.url},
            log={"dnstap_file": tmp_path / "tap", "queries": True},
        )
        async with sheetbend.Server(config) as server:
            await over_tls(server, "a.example")
            await server.reload(config | {"cache": {"shared": redis.url, "max_ttl": 60}})
            await server.resolve("b.example")
            idle = [socket.create_connection(("127.0.0.1", port)) for port in (admin, ports(server)["tls"])]
            idle.append(connect_unix(tmp_path / "state" / "control.sock", PATIENCE))
            await server.flush("b.example")
        for sock in idle:
            sock.close()

    async def main(*peers):
        with socket.socket() as sock:  # libuv keeps a spare descriptor once it has had a stream
            (await asyncio.get_running_loop().create_server(asyncio.Protocol, sock=sock.dup())).close()
            await asyncio.sleep(0.01)
        before = process_state()
        await use(*peers)
        assert process_state() == before

    with (
        socket.socket(type=socket.SOCK_DGRAM) as silent,
        redis_server(tmp_path) as redis,
        asyncio.Runner(loop_factory=new_loop) as runner,
    ):
        silent.bind(("127.0.0.1", 0))
        runner.run(main(silent, redis, free_port()))
    assert b"\1b\7example\0" in (tmp_path / "tap").read_bytes()
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]


async def test_a_start_that_fails_or_is_cancelled_leaves_nothing(tmp_path):
    config = {"listen": listening("udp", "tls"), "state_dir": tmp_path / "state"}
    async with sheetbend.Server(config) as first:
        await asyncio.sleep(0)  # its background tasks open what they need
        before = process_state()
        for change, cause in [
            ({}, "in use by another sheetbend"),
            ({"listen": [*listening("tcp"), first.urls[0]]}, "Address already in use"),
            ({"state_dir": tmp_path, "local": {"hosts": [tmp_path / "no"]}}, r"^local\.hosts\[1\]: .*No such file"),
            ({"state_dir": tmp_path}, "cannot make the control socket"),
        ]:
            (tmp_path / "control.sock").mkdir(exist_ok=True)
            with pytest.raises(sheetbend.UserError, match=cause):
                await sheetbend.Server(config | change).start()
        starting = asyncio.create_task(sheetbend.Server({"listen": listening("tls")}).start())
        await asyncio.sleep(0)
        starting.cancel()
        await asyncio.wait([starting])
        assert starting.cancelled()
        assert process_state() | {"timers": None} == before | {"timers": None}  # the first server's own go on


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"workers": 2}, "^workers: a Server is one worker"),
        ({"workers": "auto"}, "^workers: a Server is one worker"),
        ({"user": "nobody"}, "^user: "),
        ({"cache": {"max_tll": 1}}, "^cache.max_tll: unknown key; did you mean max_ttl"),
        ({"listen": [*listening("tls", "tls", "quic"), "tls://0.0.0.0:0"]}, "need the same TCP port"),
        ({"listen": ["tls://dns.example:0"]}, "'tls://dns.example:0' must give an IP address"),
        ({"forward": [{"upstreams": ["127.0.0.1:0"]}]}, "needs a port from 1"),
        ("absent.toml", "absent.toml: No such file"),
    ],
)
def test_a_fault_in_the_configuration_is_raised_at_once(config, message):
    with pytest.raises(sheetbend.ConfigError, match=message):
        sheetbend.Server(config)


async def test_a_file_is_read_again_and_the_cache_outlives_the_server(tmp_path, upstream):
    file = tmp_path / "dns.toml"
    text = f"listen = []\nstate_dir = 'state'\n[[forward]]\nupstreams = ['{upstream.url}']\ndnssec = false\n"
    file.write_text(text)
    async with sheetbend.Server(file) as server:
        assert server.ca_file == tmp_path / "state" / "ca.pem"
        for name in ("a.example", "b.example"):
            await server.resolve(name)
        file.write_text(text + "[local")
        with pytest.raises(sheetbend.ConfigError, match="not valid TOML"):
            await server.reload()
        file.write_text(text.replace("'state'", "'other'") + "[local]\nrecords = ['nas.lan A 10.0.0.1']")
        assert await server.reload() == ["the change of state_dir takes a restart"]
        assert address(await server.resolve("nas.lan")) == "10.0.0.1"
        assert await server.flush("A.example") == 1
    assert (await server.stats())["reloads_by_outcome"] == {"done": 1, "failed": 1}
    file.write_text(text)
    upstream.asked.clear()
    async with sheetbend.Server(str(file)) as server:
        for name in ("a.example", "b.example"):
            assert address(await server.resolve(name)) == address_of(name)
    assert set(upstream.asked) == {"a.example."}


async def test_resolve_is_a_client_like_any_other(upstream):
    async with sheetbend.Server(forwarding(upstream.url)) as server:
        assert (await server.resolve("a.example", client="203.0.113.1")).rcode() == dns.rcode.REFUSED
        assert len((await server.resolve("big.example", "txt")).answer[0]) == 190
        query = dns.message.make_query("nx.example", "MX")
        reply = await server.resolve(query)
        assert query.is_response(reply)
        for faulty in [("a..b",), ("a", "NOPE"), (reply,), (None,), (b"a.example",)]:
            with pytest.raises(ValueError, match="not a"):
                await server.resolve(*faulty)

        upstream.hold()
        leaving = asyncio.create_task(server.resolve("left.example"))
        await until(lambda: upstream.asked["left.example."])
        leaving.cancel()
        upstream.release()
        assert address(await server.resolve("left.example")) == address_of("left.example")
    stats = await server.stats()
    assert (stats["queries_accepted"], stats["queries_answered"], stats["resolutions"]) == (5, 4, 3)
    assert stats["queries_undeliverable_by_reason"] == {"cancelled": 1}


async def test_a_stop_delivers_what_is_owed_even_if_its_caller_is_cancelled(upstream):
    server = sheetbend.Server(forwarding(upstream.url, listen=listening("tls")))
    with pytest.raises(RuntimeError, match="not been started"):
        await server.resolve("a.example")
    await server.start()
    upstream.hold()
    owed = asyncio.gather(server.resolve("a.example"), over_tls(server, "b.example"))
    await until(lambda: upstream.asked["a.example."] and upstream.asked["b.example."])
    stopping = asyncio.create_task(server.stop())
    await asyncio.sleep(0)
    stopping.cancel()
    for refused in (server.resolve("c.example"), server.reload(), server.start()):
        with pytest.raises(RuntimeError):
            await refused
    upstream.release()
    assert list(map(address, await owed)) == [address_of("a.example"), address_of("b.example")]
    await server.wait_stopped()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", ports(server)["tls"]))


async def test_a_broken_core_stops_the_server_and_its_cause_is_raised():
    before, server = process_state(), sheetbend.Server({"listen": listening("udp")})
    await server.start()
    server._node.gate.queries.put_nowait("no batch")
    with pytest.raises(RuntimeError, match="ended before it answered"):
        await server.resolve("localhost")
    with pytest.raises((TypeError, ValueError)):
        await server.stop()
    assert process_state() == before


async def test_list_urls_are_downloaded_and_a_stop_does_not_wait_for_one(tmp_path, upstream):
    with Website(tmp_path) as site:
        site.respond = site.page("ads.example.com\n")
        local = {"blocklists": [f"{site.url}/ads"], "download_ca_file": site.certificate, "download_timeout": 3600}
        async with sheetbend.Server(forwarding(upstream.url, local=local)) as server, asyncio.timeout(PATIENCE):
            while (await server.resolve("ads.example.com")).rcode() != dns.rcode.NXDOMAIN:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
            over = threading.Event()
            site.respond = lambda _: over.wait()
            await server.reload(forwarding(upstream.url, local=local | {"blocklists": [f"{site.url}/hangs"]}))
            await until(lambda: "/hangs" in site.requests)
        over.set()
    assert not process_state()["threads"]


def test_the_manuals_first_example_runs(tmp_path):
    manual = (Path(__file__).parents[3] / "docs" / "library.md").read_text()
    program = manual.split("```python\n")[1].partition("```")[0]
    result = subprocess.run([sys.executable, "-X", "dev", "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout.endswith("/ca.pem\nnas.home.arpa. 60 IN A 192.168.1.5\n"), result.stderr
    assert "Warning" not in result.stderr


def test_importing_the_package_imports_no_server():
    program = "import sys, sheetbend; assert not {'asyncio', 'dns', 'pydantic', 'resolver'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True, timeout=PATIENCE)


@pytest.mark.parametrize("command", [[sys.executable, "-m", "sheetbend"], [Path(sys.prefix, "bin/sheetbend")]])
def test_files_in_the_current_folder_hide_none_of_our_packages(tmp_path, command):
    for name in ("resolver", "boundary", "transports", "dns", "random", "typing"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('hidden')")
    (tmp_path / "dns.toml").write_text("")
    result = subprocess.run([*command, "check", "--config", "dns.toml"], cwd=tmp_path, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("dns.toml is good\n", "")


async def test_a_stop_during_the_start_stops_it():
    before = process_state()
    server = sheetbend.Server({"listen": listening("udp")})
    starting = asyncio.create_task(server.start())
    await asyncio.sleep(0)
    await server.stop()
    await starting
    with pytest.raises(RuntimeError, match="has been stopped"):
        await server.resolve("localhost")
    assert process_state() == before


async def test_a_refresh_that_finds_a_list_gone_shows_in_the_health(tmp_path):
    (ads := tmp_path / "ads").write_text("ads.example\n")
    async with sheetbend.Server({"listen": [], "local": {"blocklists": [str(ads)]}}) as server:
        ads.unlink()
        with pytest.raises(sheetbend.UserError, match="No such file"):
            await server._plane.refresh()
        assert (await server.stats())["health"] == "degraded"
        ads.write_text("ads.example\n")
        await server._plane.refresh()
        assert (await server.stats())["health"] == "ok"
