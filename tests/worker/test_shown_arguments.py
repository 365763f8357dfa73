import msgspec

from teambus_worker.workflow.shown import arguments_to_show


class Secret(str):
    pass


def test_a_steps_arguments_are_shown_short_as_json_and_without_what_objects_hold():
    circle = []
    circle.append(circle)
    given = {"n": 2**80, "nan": float("nan"), "key": Secret("k"), "circle": circle, "odd": {("a",): "\ud800"}}
    shown = arguments_to_show(given | {"rows": list(range(10_000)), "text": "x" * 10**6})
    assert {name: shown[name] for name in given} == {
        "n": "<int>",
        "nan": "<float>",
        "key": "<Secret>",
        "circle": [["<list>"]],
        "odd": {"<tuple>": "\ufffd"},
    }
    assert shown["rows"][-2:] == [9, "<9,990 more>"] and len(msgspec.json.encode(shown)) < 1000
