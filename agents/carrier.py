"""Settles an inbox message with the broker, once every delivery in it has been seen to."""

from reachbus.bus.puller import Message, Puller


class Carrier:
    __slots__ = ("_has_unfinished", "_left", "_puller", "message")

    def __init__(self, puller: Puller, message: Message, deliveries: int) -> None:
        self.message = message
        self._puller = puller
        self._left = deliveries
        self._has_unfinished = False

    def finish_one(self) -> None:
        self._left -= 1
        if not self._left:
            settle = self._puller.give_back if self._has_unfinished else self._puller.ack_soon
            settle(self.message)

    def give_one_back(self) -> None:
        """The whole message comes again, and the ledger says which of its deliveries are open."""
        self._has_unfinished = True
        self.finish_one()
