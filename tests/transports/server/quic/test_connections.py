import asyncio

from tests.support import virtual
from transports.server.quic.connections import ConnectionTable


def test_closed_connections_are_forgotten_after_a_minute():
    async def main():
        connections = ConnectionTable(None, lambda: None)
        for name in (b"old", b"new", b"last"):
            await asyncio.sleep(31)
            connections.add_id(name, name)
            connections.remove(name, [])
        assert [connections.repeat_close(name, 1200) for name in (b"old", b"new")] == [False, True]

    virtual.run(main())
