"""Tools behave in their worker as they would in a plain script."""

import textwrap

import pytest

RUN = """
from teambus import Agent, SwarmTeam
from teambus.testing import ScriptedModel, call

def reply(request):
    return call(request.messages[-1].content) if request.messages[-1].role == "user" else request.messages[-1].content

def pid():
    import os
    return os.getpid()

team = SwarmTeam([Agent("a", tools=[pid, *TOOLS], model=ScriptedModel(reply))], name="t", processes=PROCESSES)
if __name__ == "__main__":
    for name in ["pid", *(each.__name__ for each in TOOLS), "pid"]:
        team.print_response(name, stream=False)
"""


def script(cli, code, processes=True):
    return cli.write("script.py", f"{textwrap.dedent(code)}\nPROCESSES = {processes}\n{RUN}")


def results(cli, code, processes=True):
    first, *answers, last = cli.python(script(cli, code, processes)).stdout.splitlines()
    assert first == last, "the worker died"
    return answers


POOLS = """
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor
    from dataclasses import dataclass

    @dataclass
    class Square:
        area: int

    def square(side):
        return Square(side * side)

    def executor():
        with ProcessPoolExecutor(2) as pool:
            return list(pool.map(square, [2]))

    def pool():
        with multiprocessing.Pool(2) as pool:
            return pool.map(square, [3])

    def spawned():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return list(pool.map(square, [4]))

    def terminated():
        import time
        process = multiprocessing.Process(target=time.sleep, args=[100])
        process.start()
        process.terminate()
        process.join()
        return process.exitcode

    TOOLS = [executor, pool, spawned, terminated]
"""
POOLED = ['[{"area":4}]', '[{"area":9}]', '[{"area":16}]', "-15"]


def test_a_scripts_tool_can_use_other_processes(cli, bus):
    assert results(cli, POOLS) == POOLED


def test_a_served_tool_can_use_other_processes(cli, bus):
    cli.start("up", script(cli, POOLS))
    names = ["pid", "executor", "pool", "spawned", "terminated", "pid"]
    first, *answers, last = cli.json("submit", "t", "--file", cli.write("tasks.txt", "\n".join(names)))
    assert ([answer["content"] for answer in answers], first["content"]) == (POOLED, last["content"])


@pytest.mark.parametrize("processes", [False, True])
def test_a_tool_that_exits_is_a_failed_call(cli, bus, processes):
    code = """
        import argparse, asyncio, sys

        def parses():
            argparse.ArgumentParser().parse_args(["--wrong"])

        async def exits():
            sys.exit(3)

        async def exits_in_a_task():
            await asyncio.gather(exits())

        def exits_while_yielding():
            yield 1
            sys.exit(4)

        def interrupts():
            raise KeyboardInterrupt

        TOOLS = [parses, exits, exits_in_a_task, exits_while_yielding, interrupts]
    """
    expected = [*(f"Error: SystemExit: {status}" for status in (2, 3, 3, 4)), "Error: KeyboardInterrupt:"]
    assert [line.strip() for line in results(cli, code, processes)] == expected


def test_cached_helpers_are_copied(cli, bus):
    code = """
        import functools

        @functools.cache
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

        class Rates:
            @functools.cached_property
            def base(self):
                return 2

            @functools.lru_cache(maxsize=4)
            def times(self, n):
                return self.base * n

        @functools.singledispatch
        def kind(value):
            return "other"

        @kind.register
        def _(value: int):
            return "number"

        @functools.lru_cache
        def sums():
            return [fibonacci(80), Rates().times(3), kind(1), kind("")]

        TOOLS = [sums]
    """
    assert results(cli, code) == ['[23416728348467685,6,"number","other"]']


def test_what_cannot_be_copied_is_named_variable_and_all(cli, bus):
    code = """
        import sqlite3

        class Store:
            def __init__(self):
                self.connections = {"main": sqlite3.connect(":memory:")}

        STORE = Store()

        def find(n):
            return find(n - 1) if n else STORE

        def look():
            return find(1)

        TOOLS = [look]
    """
    said = cli.python(script(cli, code), status=1).stderr
    assert "The tool 'look' of 'a' cannot be copied" in said and "find, which uses STORE.connections['main']" in said
