import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from teambus_protocol.reader import Msg, Reader

BODIES = st.binary(max_size=40) | st.sampled_from([b"\r\n", b"MSG a 1 0\r\n\r\n", b"PING\r\n"])
MESSAGES = st.builds(
    Msg,
    subject=st.sampled_from(["a", "teambus.x.é", "7"]),
    reply=st.sampled_from(["", "_INBOX.1", "12"]),
    data=BODIES,
    headers=st.sampled_from([b"", b"NATS/1.0 503\r\n\r\n", b"NATS/1.0\r\nNats-Sequence: 4\r\n\r\n"]),
)
LINES = st.sampled_from([b"PING\r\n", b"-ERR 'Permissions Violation for Publish to x'\r\n", b'INFO {"a": 1} \r\n'])


def on_the_wire(item):
    if isinstance(item, bytes):
        return item
    sid, message = item
    size = len(message.headers + message.data)
    verb, sizes = ("HMSG", f"{len(message.headers)} {size}") if message.headers else ("MSG", size)
    return (
        f"{verb} {message.subject} {sid} {message.reply} {sizes}\r\n".encode()
        + message.headers
        + message.data
        + b"\r\n"
    )


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 999), MESSAGES) | LINES, max_size=6), st.integers(1, 200))
def test_what_was_sent_is_read_however_the_bytes_are_cut(items, size):
    sent, reader = b"".join(map(on_the_wire, items)), Reader()
    assert [item for at in range(0, len(sent), size) for item in reader.read(sent[at : at + size])] == items


def test_a_message_with_no_size_is_garbage():
    with pytest.raises(ValueError, match="many"):
        list(Reader().read(b"MSG a 1 many\r\n"))


def test_a_status_and_a_header_are_found():
    entry = Msg("a", "", b"{}", b"NATS/1.0\r\nNats-Last-Sequence: 3\r\nNats-Sequence: 14\r\n\r\n")
    assert (entry.status, entry.header(b"Nats-Sequence"), entry.header(b"Other")) == (None, b"14", b"")
    assert Msg("a", "", b"", b"NATS/1.0 408 Request Timeout\r\n\r\n").status == "408"
    assert Msg("a", "", b"").status is None
