"""A leader has one member look numbers up and another do the sum. Each sees only its own tools, as small models need.

    pip install 'teambus[web]'
    TEAMBUS_MODEL=... python examples/search_and_calculate.py "How much ... than ...?"

Queries go to DuckDuckGo, and the model's code runs on this machine with your rights.
"""

import sys

from teambus import Agent, DuckDuckGo, PythonTools, Team

REQUEST = "How much higher is Everest than Mont Blanc?"

searcher = Agent(
    name="Searcher",
    role="Looks facts up on the web",
    instructions="Search for the figures that you are asked for, and give each with its URL.",
    tools=[DuckDuckGo()],
)
calculator = Agent(
    name="Calculator",
    role="Does arithmetic",
    instructions="Work out every sum with run_python, never in your head.",
    tools=[PythonTools()],
)
team = Team(members=[searcher, calculator], instructions="Get the figures first, then pass them to the calculator.")

if __name__ == "__main__":
    team.print_response(" ".join(sys.argv[1:]) or REQUEST, stream=True)
