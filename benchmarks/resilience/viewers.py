"""The team that is shown a large attachment."""

import os

from teambus import Agent, OpenAIChat, Team

model = OpenAIChat("m", base_url=os.environ["MODEL_URL"])
team = Team([Agent(name, model=model) for name in ("left", "right")], mode="collaborate", model=model, name="viewers")
