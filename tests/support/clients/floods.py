"""HTTP/2 frames that make a server work and bring no answer. Each function queues one flood on a client."""

from hyperframe import frame as frames

from tests.support.queries import new_name, query

FRAMES = 3000


def rapid_reset(client):
    for _ in range(FRAMES // 2):
        client.cancel(client.ask(query(new_name("reset"))))


def continuations(client):
    _, stream_id = client.open_stream()
    client.send(frames.HeadersFrame(stream_id, b""))
    client.write(frames.ContinuationFrame(stream_id, b"").serialize() * FRAMES)


def _repeated(frame):
    return lambda client: client.write(frame.serialize() * FRAMES)


FLOODS = {
    "rapid reset": rapid_reset,
    "CONTINUATION": continuations,
    "PING": _repeated(frames.PingFrame(0)),
    "SETTINGS": _repeated(frames.SettingsFrame(0)),
    "PRIORITY": _repeated(frames.PriorityFrame(99)),
    "WINDOW_UPDATE": _repeated(frames.WindowUpdateFrame(0, 1)),
}
