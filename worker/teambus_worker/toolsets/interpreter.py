"""One Python process that keeps its variables from call to call."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import anyio
from anyio.abc import Process

from teambus_protocol.schema.ids import new_id
from teambus_worker.toolsets.programs import FOLDER, tethered

_HEAD_BYTES = 16_000
_TAIL_BYTES = 8_000
_INTERRUPT_SECONDS = 2
_INHERITED = (
    *("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR"),
    *("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONHOME", "PYTHONPATH", "LD_LIBRARY_PATH", "SSL_CERT_DIR", "SSL_CERT_FILE"),
)


class _Output:
    """The start and the end of what a call printed. The end matters most: it holds the value or the traceback."""

    def __init__(self) -> None:
        self.kept = bytearray()
        self._dropped = 0

    def add(self, data: bytes) -> None:
        self.kept += data

    def trim(self) -> None:
        if (excess := len(self.kept) - _HEAD_BYTES - _TAIL_BYTES) > 0:
            del self.kept[_HEAD_BYTES:-_TAIL_BYTES]
            self._dropped += excess

    def text(self, *notes: str) -> str:
        self.trim()
        gap = f"\n[{self._dropped:,} bytes of output left out.]\n".encode() if self._dropped else b""
        printed = (self.kept[:_HEAD_BYTES] + gap + self.kept[_HEAD_BYTES:]).decode(errors="replace").rstrip()
        return "\n".join(filter(None, [printed, *notes]))


class Interpreter:
    """Runs one piece of code at a time. Once it is not `alive` it is of no further use."""

    def __init__(self, process: Process, mark: str) -> None:
        self.id = new_id()
        self._process = process
        self._mark = mark.encode()
        self._unread = b""

    @classmethod
    async def start(cls, folder: Path, memory_bytes: int, env: Mapping[str, str]) -> "Interpreter":
        mark = f"<{new_id()}>"
        # -P keeps our own modules off its path. -B, because a cached module would hide an edit made within a second.
        command = [sys.executable, "-P", "-B", "-u", "-X", "utf8", str(FOLDER / "repl.py"), mark, str(memory_bytes)]
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        process = await anyio.open_process(
            tethered(*command),
            stderr=subprocess.STDOUT,
            cwd=folder,
            env={**inherited, "MPLBACKEND": "Agg", **env},
            start_new_session=True,
        )
        return cls(process, mark)

    @property
    def alive(self) -> bool:
        return self._process.returncode is None

    async def run(self, code: str, timeout: float) -> str:
        """What the model should read. A cancelled run stops the process."""
        output = _Output()
        try:
            return await self._run(code, timeout, output)
        except (anyio.EndOfStream, anyio.BrokenResourceError, ConnectionError):
            with anyio.move_on_after(_INTERRUPT_SECONDS):
                await self._process.wait()
            await self.stop()
            return output.text(f"[Python crashed ({self._ending()}). Your variables are gone.]")
        except BaseException:
            await self.stop()
            raise

    async def stop(self) -> None:
        self._signal(signal.SIGTERM)
        with anyio.CancelScope(shield=True):
            await self._process.aclose()

    async def _run(self, code: str, timeout: float, output: _Output) -> str:
        assert self._process.stdin
        with anyio.move_on_after(timeout):
            await self._process.stdin.send(json.dumps(code).encode() + b"\n")
            await self._read(output)
            return output.text() or "The code ran and printed nothing."
        self._signal(signal.SIGINT)
        with anyio.move_on_after(_INTERRUPT_SECONDS):
            await self._read(output)
            return output.text(f"[Stopped at the time limit of {timeout:g} s. Your variables are kept.]")
        await self.stop()
        return output.text(f"[Killed at the time limit of {timeout:g} s. Your variables are gone.]")

    async def _read(self, output: _Output) -> None:
        assert self._process.stdout
        output.add(self._unread)
        self._unread = b""
        while (end := output.kept.find(self._mark)) < 0:
            output.trim()
            output.add(await self._process.stdout.receive())
        self._unread = bytes(output.kept[end + len(self._mark) :])  # From threads that the code left running.
        del output.kept[end:]

    def _signal(self, number: signal.Signals) -> None:
        if self.alive:
            with contextlib.suppress(ProcessLookupError):
                self._process.send_signal(number)

    def _ending(self) -> str:
        status = self._process.returncode or 0
        number = status - 128 if status > 0 else -status
        return (number in signal.valid_signals() and signal.strsignal(number)) or f"exit status {status}"
