"""`teambus inspect`: what a task's models were sent, and what they answered."""

from collections.abc import Iterator

from teambus import Client, ModelCall
from teambus.cli.console import AsJson, Nats, command, print_json, say
from teambus.cli.tasks import Task
from teambus.terminal import dollars
from teambus_protocol.schema.messages import Json
from teambus_protocol.schema.text import json_text, printable


@command
async def inspect(id: Task, as_json: AsJson = False, nats: Nats = None) -> None:
    """Print each model call of a task, as it was sent and answered."""
    async with Client(nats) as client:
        calls = await client.task(id).inspect()
    if not calls:
        say("The task has made no model call.")
    for number, call in enumerate(calls, 1):
        if as_json:
            print_json(call)
        else:
            print(printable("\n".join([*_lines(number, call), ""])))


def _lines(number: int, call: ModelCall) -> Iterator[str]:
    request, usage = call.request, call.usage
    spent = [
        f"{call.seconds:.1f} s",
        f"{usage.input_tokens} tokens in and {usage.output_tokens} out",
        dollars(usage.cost),
    ]
    who = "/".join([*call.path, call.agent_name])
    yield f"Call {number}: {who} asked {call.model} ({', '.join(filter(None, spent))})"
    if not call.exact:
        yield "  This may differ from what was sent: another version of teambus, or a model's own code, made it."
    yield _field("system", request.system)
    if request.tools:
        yield _field("tools", ", ".join(tool.name for tool in request.tools))
    if request.params:
        yield _field("params", json_text(request.params))
    yield from (_field(message["role"], _text(message)) for message in request.messages)
    yield from (_field("failed", f"{attempt.model}: {attempt.error}") for attempt in call.failed_attempts)
    yield _field("reply", _text(call.reply)) if call.reply else _field("error", call.error or "")


def _text(message: Json) -> str:
    calls = (f"→ {call['name']}({json_text(call['arguments'])})" for call in message.get("calls", ()))
    files = (f"+ {file.name or file.media_type}, {file.size:,} bytes" for file in message.get("attachments", ()))
    return "\n".join(filter(None, [message["content"], *calls, *files]))


def _field(name: str, text: str) -> str:
    return f"  {name:<10}" + text.replace("\n", "\n" + " " * 12)
