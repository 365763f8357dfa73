"""The real model answers from files, through a real team. llama.cpp takes no PDF, so it is sent the text."""

import pytest

from teambus import Agent, Attachment, SwarmTeam
from tests.support.files import word_file
from tests.worker.knowledge.documents import pdf

pytestmark = [pytest.mark.llm, pytest.mark.timeout(1800), pytest.mark.usefixtures("bus")]

CASES = [
    ("Lease of the flat at Mill Lane. The monthly rent is 935 euros. Pets are allowed.", "What is the rent?", "935"),
    ("Invoice from Brightline Ltd. Two lamps were delivered. The total due is 418 dollars.", "How much is due?", "418"),
    (
        "Minutes of the board. The roof was discussed. The next meeting is in Lisbon.",
        "Where do we meet next?",
        "Lisbon",
    ),
    ("Warranty card. Keep your receipt. The kettle is covered for 36 months.", "How long is the warranty?", "36"),
    ("Boarding notice. Your flight leaves from gate B27. Bring your passport.", "Which gate do I go to?", "B27"),
    ("Repair report. The washer did not drain. The broken part was the pump.", "Which part was broken?", "pump"),
    ("Hotel booking. Breakfast is included. Your room number is 612.", "What is my room number?", "612"),
    ("Course outline. There are six lessons. The exam is on a Thursday.", "On which day is the exam?", "Thursday"),
    ("Packing slip. One crate of books. The crate weighs 47 kilograms.", "How heavy is the crate?", "47"),
    ("Recipe for rye bread. Knead it well. Bake it at 230 degrees.", "How hot should the oven be?", "230"),
]


@pytest.mark.parametrize(("make", "name"), [(word_file, "letter.docx"), (pdf, "letter.pdf")], ids=["Word", "PDF"])
async def test_a_question_is_answered_from_a_file(llm, make, name):
    right = 0
    async with SwarmTeam([Agent("clerk", model=llm)]) as team:
        for text, question, answer in CASES:
            result = await team.run(question, attachments=[Attachment(make(text), "application/octet-stream", name)])
            print(question, repr(result.content))
            right += answer.lower() in result.content.lower() and not result.warnings
    print(f"{name}: {right} of {len(CASES)}")
    assert right >= 8
