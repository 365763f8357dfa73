"""An editor has a reader find sources, an analyst work out the figures and a writer save ./reports/report.md.

    pip install 'teambus[web]'
    TEAMBUS_MODEL=... python examples/research_team.py "How has ... changed?"

Queries go to DuckDuckGo, and the model's code runs on this machine with your rights.
"""

import sys

from teambus import Agent, FileManagerToolSet, PythonTools, SwarmCenterTeam, WebToolSet

REQUEST = "How much has the efficiency of perovskite solar cells improved since 2009?"

editor = Agent(
    name="editor",
    instructions=(
        "You run a research desk. Get sources from the reader, any arithmetic from the analyst, and the report "
        "from the writer. Then give the user the main finding."
    ),
)
reader = Agent(
    name="reader",
    role="Finds and summarises sources",
    instructions="Search the web, read the best results, and note each finding with its URL.",
    tools=[WebToolSet("web")],
)
analyst = Agent(
    name="analyst",
    role="Works out figures from the findings",
    instructions="Calculate with run_python, using only numbers that the reader found.",
    tools=[PythonTools()],
)
writer = Agent(
    name="writer",
    role="Writes the report",
    instructions="Save a short report as report.md, with a URL for each claim.",
    tools=[FileManagerToolSet("files", "reports")],
)
team = SwarmCenterTeam(triage=editor, agents=[reader, analyst, writer])

if __name__ == "__main__":
    team.print_response(" ".join(sys.argv[1:]) or REQUEST, stream=True)
