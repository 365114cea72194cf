"""Several deliveries in one inbox message. That spares the broker, but all go to one replica."""

import time
from collections import deque

from reachbus.bus.limits import MAX_BUNDLE
from reachbus.bus.puller import Message, Puller

_BUNDLES_A_SECOND = 16


class Pace:
    """Offers only what has room at once, and is a small part of a second's work at this pace."""

    def __init__(self, fewest_places: int) -> None:
        most = min(fewest_places // 2, MAX_BUNDLE)
        self._finished = deque[float](maxlen=most * _BUNDLES_A_SECOND + 1)

    def count_and_offer(self) -> int:
        now, finished = time.monotonic(), self._finished
        finished.append(now)
        while finished[0] < now - 1:
            finished.popleft()
        return len(finished) // _BUNDLES_A_SECOND or 1


class Carrier:
    """Settles a message with the broker, once every delivery in it has been seen to."""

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
