"""Runs a command, and kills it and its children when their owner dies: `tether.py OWNER_PID COMMAND...`.

The watcher is a process, because a thread inside the command would never run while C code holds the GIL.
SIGINT is passed on. SIGTERM is passed on, and followed by SIGKILL.
"""

import contextlib
import os
import signal
import sys

POLL_SECONDS = 0.2
GRACE_SECONDS = 1


def main(owner: int, command: list[str]) -> int:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If the owner ignores it, the command's status would be lost.
    handled = {signal.SIGINT, signal.SIGTERM, signal.SIGALRM}
    signal.pthread_sigmask(signal.SIG_BLOCK, handled)  # Until the child is known, and they can be passed on.
    try:
        restored = (signal.SIGPIPE, signal.SIGXFSZ, *handled)
        child = os.posix_spawnp(command[0], command, os.environ, setpgroup=0, setsigmask=(), setsigdef=restored)
    except OSError as error:
        print(f"Cannot run {command[0]}: {error.strerror}.", file=sys.stderr)
        return 127

    def send(number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child, number)

    def terminate(*_: object) -> None:
        send(signal.SIGTERM)
        signal.signal(signal.SIGALRM, lambda *_: send(signal.SIGKILL))
        signal.setitimer(signal.ITIMER_REAL, GRACE_SECONDS)

    def check_owner(*_: object) -> None:
        if os.getppid() != owner:
            terminate()

    signal.signal(signal.SIGINT, lambda *_: send(signal.SIGINT))
    signal.signal(signal.SIGTERM, terminate)
    signal.signal(signal.SIGALRM, check_owner)
    signal.setitimer(signal.ITIMER_REAL, POLL_SECONDS, POLL_SECONDS)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, handled)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    signal.setitimer(signal.ITIMER_REAL, 0)
    send(signal.SIGKILL)
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2:]))
