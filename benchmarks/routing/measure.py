"""How often a triage agent's first transfer goes to the right worker. Run `python -m benchmarks.routing.measure`."""

import argparse
import asyncio
import csv
import sys
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from teambus import Agent, FunctionAgent, OpenAIChat, SemanticRouter, SwarmCenterTeam, TaskFailed
from tests.llm.server import llama_server, model_id

METHODS = ("semantic", "plain", "strict")
INSTRUCTIONS = (
    "You are the front desk of a shop that sells smart-home devices. Send each request to the right colleague."
)
ROLES = {
    "billing": "Handles payments, charges, invoices, refunds and prices",
    "shipping": "Tracks orders and handles delivery, couriers and lost parcels",
    "technical": "Fixes problems with devices, the app, set-up and connections",
    "account": "Handles logins, passwords, profile details and privacy",
}
# Room for a call or a choice. Without a cap, most of the run is spent on prose that routes nothing.
MAX_TOKENS = 40


async def first_transfer(team: SwarmCenterTeam, message: str) -> str | None:
    try:
        result = await team.run(message)
    except TaskFailed as failed:
        print(failed, file=sys.stderr)
        result = failed.result
    return result.transfers[0].to_agent if result.transfers else None


async def measure(method: str, model: OpenAIChat | SemanticRouter, requests: list[dict[str, str]]) -> str:
    triage = Agent(name="triage", instructions=INSTRUCTIONS, model=model)
    workers = [FunctionAgent(name, lambda _message: "Done.", role=role) for name, role in ROLES.items()]
    team = SwarmCenterTeam(triage, workers, after_worker="stay", strict_routing=method == "strict", processes=False)
    outcomes: Counter[str] = Counter()
    async with team:
        started = time.monotonic()
        for request in requests:
            chosen = await first_transfer(team, request["message"])
            outcomes["right" if chosen == request["worker"] else "wrong" if chosen else "not routed"] += 1
            print(f"{method}: {chosen} for {request['worker']}: {request['message']}", file=sys.stderr)
        seconds = (time.monotonic() - started) / len(requests)
    right = f"{outcomes['right']} ({outcomes['right'] / len(requests):.0%})"
    return f"| {method}, {model.id} | {right} | {outcomes['wrong']} | {outcomes['not routed']} | {seconds:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", action="append", choices=METHODS, help="may be repeated; all by default")
    parser.add_argument("--model", help="a model at OPENAI_BASE_URL, instead of SmolLM2 behind a llama.cpp of our own")
    options = parser.parse_args()
    methods = options.method or METHODS
    with Path(__file__).with_name("requests.csv").open(encoding="utf-8", newline="") as file:
        requests = list(csv.DictReader(file))

    commonest = Counter(request["worker"] for request in requests).most_common(1)[0][1]
    print(f"| Method | Right, of {len(requests)} | Wrong | Not routed | Seconds each |\n|---|---|---|---|---|")
    print(f"| constant answer | {commonest} ({commonest / len(requests):.0%}) | {len(requests) - commonest} | 0 | |")
    with ExitStack() as stack:
        needs_server = not options.model and set(methods) != {"semantic"}
        url = stack.enter_context(llama_server()) if needs_server else None
        chat = OpenAIChat(options.model or model_id(), base_url=url, temperature=0, max_tokens=MAX_TOKENS)
        for method in methods:
            model = SemanticRouter() if method == "semantic" else chat
            print(asyncio.run(measure(method, model, requests)), flush=True)


if __name__ == "__main__":
    main()
