"""Trying a channel out."""

from typing import Annotated

import typer

from reachbus.bus.errors import ReachError
from reachbus.infra.cli.common import (
    CONFIG,
    OPERATOR,
    AsOption,
    ConfigOption,
    JsonOption,
    print_json,
    with_client,
)
from reachbus.infra.terminal import safe

commands = typer.Typer()
channels = typer.Typer(no_args_is_help=True, help="Try a channel out.")
commands.add_typer(channels, name="channels")

# By words in the failure, lower-case. The first that is found holds.
_ADVICE = {
    ("keyword", "19024"): "The robot wants a keyword in every message: set `keyword`.",
    ("sign", "invalid timestamp"): "Check `secret`, and this host's clock.",
    ("19022", "whitelist"): "Add the gateway's address to the robot's list of allowed addresses.",
    ("not_in_channel", "230002", "93008", "kicked"): "Add the bot to the channel or group.",
    ("channel_not_found", "chat not found", "230034"): "Check the id in `channel` or `chat_id`.",
    ("starttls",): "Use smtps:// for port 465, or `starttls: false` on a network that you trust.",
    ("certificate",): "Trust the server's CA: `ca` for email, else SSL_CERT_FILE.",
    ("answered 535", "answered 530"): "Check the user and the percent-encoded password in `url`.",
    ("could not connect", "connection to"): "Check the host and port, from where the gateway runs.",
    ("http 429", "slow down", "410100", "45009"): "The service is limiting this sender. Try later.",
    ("http 401", "http 403", "http 404", "auth", "token", "93000"): (
        "The service does not know this credential. Copy the URL, token or secret afresh."
    ),
}


def _explained(error: ReachError) -> ReachError:
    text = error.message.lower()
    advice = [hint for words, hint in _ADVICE.items() if any(word in text for word in words)][:1]
    if error.code == "unknown":
        advice.append("The message may have arrived all the same: look in the channel.")
    return ReachError(error.code, "\n".join([error.message, *advice]))


@channels.command()
def test(
    name: str,
    to: Annotated[list[str] | None, typer.Option(help="A recipient; may be repeated.")] = None,
    config: ConfigOption = CONFIG,
    as_: AsOption = OPERATOR,
    json: JsonOption = False,
) -> None:
    """Send a trial message, and explain a failure."""
    try:
        receipt = with_client(
            config, as_, lambda reach: reach.command("test_channel", channel=name, to=to or [])
        )
    except ReachError as error:
        raise _explained(error) if error.code in ("failed", "unknown") else error from None
    if json:
        print_json(receipt)
        return
    if receipt["state"] == "unverified":
        print(safe(f"Handed over to {name}, which does not say whether it arrived."))
    else:
        known_as = f" as {receipt['message_id']}" if receipt.get("message_id") else ""
        print(safe(f"Accepted by {name}{known_as}."))
    for address, reason in receipt["detail"].get("refused", {}).items():
        print(safe(f"Refused for {address}: {reason}"))
