"""Names of streams and subjects. A principal's consumers are named like their streams."""

# Principals that every installation has. reach.yaml may not declare them.
OPERATOR = "operator"
ARBITER = "reach-arbiter"
SYSTEM = "reach"  # the gateway itself, as the sender of alerts and approval cards

AUDIT_STREAM = "AUDIT"
AUDIT_EVENTS = "reach.audit.events"
AUDIT_QUERIES = "reach.audit.queries"

MARKS_STREAM = "MARKS"
MARKS = "reach.marks"

# The address that every process of a principal listens on, beside its own.
EVERY_PROCESS = "all"

# Seconds after which an unacknowledged message goes to another gateway, or another replica.
OUTBOX_ACK_WAIT = 3.0
INBOX_ACK_WAIT = 6.0


def outbox_stream(principal: str) -> str:
    return f"OUT_{principal}"


def outbox(principal: str) -> str:
    return f"reach.out.{principal}"


def inbox_stream(principal: str) -> str:
    return f"IN_{principal}"


def inbox(principal: str) -> str:
    return f"reach.in.{principal}"


def results(principal: str, address: str) -> str:
    return f"reach.result.{principal}.{address}"


def pull(stream: str) -> str:
    return f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{stream}"


def acks(stream: str) -> str:
    return f"$JS.ACK.{stream}.{stream}.*.*.*.*.*"
