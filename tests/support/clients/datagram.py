"""DNS over UDP."""

from tests.support.clients.base import Client


class Udp(Client):
    datagram = True

    def __init__(self):
        super().__init__()
        self._output = []

    def ask(self, wire):
        ticket = next(self._tickets)
        self.write(ticket.to_bytes(2) + wire[2:])
        return ticket

    def write(self, data):
        self._output.append(data)

    def outgoing(self, now):
        output, self._output = self._output, []
        return output

    def receive(self, data, now):
        self._answered(int.from_bytes(data[:2]), data)
