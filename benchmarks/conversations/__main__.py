"""Scores teams on whole conversations. Run `python -m benchmarks.conversations FOLDER`.

FOLDER is `dev` in Schema-Guided Dialogue (github.com/google-research-datasets/dstc8-schema-guided-dialogue). The model
is TEAMBUS_MODEL at OPENAI_BASE_URL if those are set, and otherwise the one that `make test-llm` uses.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from benchmarks.speed.deployment import THIS_TREE
from benchmarks.speed.release import released
from tests.llm.server import llama_server, model_id

TEAMS = ("hub", "released-hub", "one-agent", "hub-relay")
FOR_DEVELOPMENT = 8
"""Prompts are developed on the first conversations, and the manual's figures come from those after them."""


def measure(name: str, options: argparse.Namespace) -> str:
    build, started = released() if name.startswith("released-") else THIS_TREE, time.monotonic()
    command = [build.python, "-m", "benchmarks.conversations.talk", name.removeprefix("released-")]
    command += [options.folder.absolute(), str(options.skip), str(options.count)]
    with tempfile.TemporaryDirectory() as folder:
        printed = subprocess.check_output(
            command,
            cwd=folder,
            env=os.environ | {"PYTHONPATH": build.import_path},
            stderr=None if options.verbose else subprocess.DEVNULL,
        )
    points = Counter(json.loads(printed))
    of_due = " | ".join(f"{points[what]} of {points['due']}" for what in ("called", "with_arguments", "told"))
    seconds = (time.monotonic() - started) / points["turns"]
    return f"| {name} | {of_due} | {points['repeats']} of {points['turns']} | {seconds:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--teams", nargs="+", choices=TEAMS, default=TEAMS[:3])
    parser.add_argument("--skip", type=int, default=FOR_DEVELOPMENT, help="0 gives the conversations for development")
    parser.add_argument("--count", type=int, default=6)
    parser.add_argument("--verbose", action="store_true", help="print all that is said")
    options = parser.parse_args()
    with ExitStack() as stack:
        if "TEAMBUS_MODEL" not in os.environ:
            os.environ.update(TEAMBUS_MODEL=model_id(), OPENAI_BASE_URL=stack.enter_context(llama_server()))
        print("| Team | Due call made | With its arguments | Its result told | Answers repeated | Seconds a turn |")
        print("|---|---|---|---|---|---|")
        for name in options.teams:
            print(measure(name, options), flush=True)


if __name__ == "__main__":
    main()
