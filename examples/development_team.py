"""A lead hands a coding job to an architect, a developer and a tester, who work in ./workspace.

    TEAMBUS_MODEL=... python examples/development_team.py "Write a function that ..."

The model's code runs on this machine with your rights.
"""

import sys

from teambus import Agent, FileManagerToolSet, PythonInterpreterToolSet, SwarmCenterTeam

WORKSPACE = "workspace"
REQUEST = "Write slug.py with a function that turns a title into a URL slug, and test it."

lead = Agent(
    name="lead",
    instructions=(
        "You run a small software team. Get a plan from the architect, code from the developer and a verdict from "
        "the tester, in that order. Send a failure back to the developer. Then tell the user what was built."
    ),
)
architect = Agent(
    name="architect",
    role="Plans the files and functions",
    instructions="List the files and function signatures that the job needs. Write no code.",
)
developer = Agent(
    name="developer",
    role="Writes and fixes the code",
    instructions="Save the planned code with write_file, and try it once with run_python.",
    tools=[FileManagerToolSet("files", WORKSPACE), PythonInterpreterToolSet("scratch", WORKSPACE)],
)
tester = Agent(
    name="tester",
    role="Runs the code against edge cases",
    instructions=(
        "Check the developer's code with run_python, and report what passed and what failed. Load it with "
        "runpy.run_path, so that you always get the newest version."
    ),
    tools=[PythonInterpreterToolSet("checks", WORKSPACE)],
)
team = SwarmCenterTeam(triage=lead, agents=[architect, developer, tester])

if __name__ == "__main__":
    team.print_response(" ".join(sys.argv[1:]) or REQUEST, stream=True)
