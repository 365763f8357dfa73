"""`teambus chat`, in a pseudo-terminal."""

import os
import pty
import select
import signal
import subprocess
import sys

from tests.support import asking
from tests.support.commands import wait_until
from tests.support.desk import APP


def test_a_conversation_with_an_approval_a_cancel_a_correction_and_a_switch(cli, bus, ledger):
    cli.start("up", APP)
    terminal, theirs = pty.openpty()
    command = [sys.executable, "-m", "teambus", "chat", "desk", "--session", "s"]
    chat = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=cli.environment({"TERM": "xterm"}))
    unread = bytearray()

    def expect(text):
        def arrived():
            while select.select([terminal], [], [], 0)[0]:
                unread.extend(os.read(terminal, 65536))
            return text.encode() in unread

        wait_until(arrived, text)
        del unread[: unread.index(text.encode()) + len(text)]

    def type_at(prompt, line):
        expect(prompt)
        os.write(terminal, f"{line}\n".encode())

    try:
        type_at("[triage] > ", "orders refund:a")
        expect("triage → orders")
        expect('refund with {"tag":"a"}')
        type_at("Allow it?", "y")
        expect("triage: orders: refunded a")

        type_at("[triage] > ", "orders hold:b")
        ledger.wait_for("hold", "b")
        chat.send_signal(signal.SIGINT)
        expect("Cancelled.")
        ledger.wait_for("stopped", "b")

        type_at("[triage] > ", "orders hold:c lookup:wrong")
        ledger.wait_for("hold", "c")
        type_at("hold(", "orders lookup:right")
        wait_until(lambda: "lookup:right" in cli("events", "desk").stdout)
        ledger.release("c")
        expect("triage: orders: found right")
        assert [row["tag"] for row in ledger.find("lookup")] == ["right"]

        type_at("[triage] > ", "/switch billing")
        type_at("[billing] > ", "still here")
        expect("billing: still here")
        type_at("[triage] > ", "/quit")
        assert chat.wait() == 0
    finally:
        chat.kill()
        os.close(terminal), os.close(theirs)


def test_questions_are_asked_inline_until_they_are_answered(cli, bus):
    cli.start("up", asking.APP)
    chat = cli("chat", "asking", input="Which? Why?\n\nThis one\nBecause\n")
    assert "clerk asks: Which?" in chat.stderr and "clerk asks: Why?" in chat.stderr
    assert chat.stdout.endswith("clerk: This one and Because\n")
