"""How an attempt can go wrong. The class tells the gateway whether it is safe to try again.

Any other exception from an adapter counts as `Uncertain`.
"""


class Fault(Exception):
    progress = 0  # parts of a split message that were accepted before this fault


class Refused(Fault):
    """The target said no, nothing happened, and the same attempt would be refused again."""


class NotSent(Fault):
    """The attempt certainly had no effect, and a later one may work."""


class Throttled(Fault):
    """The target asked us to slow down, and did nothing."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Uncertain(Fault):
    """The attempt may have had its effect. `answered`: the target itself reported an error."""

    def __init__(self, message: str, *, answered: bool = False) -> None:
        super().__init__(message)
        self.answered = answered
