"""The keywords of a task are written once, and checked before anything is sent."""

import pytest

from teambus import Client
from teambus.client.submit import ModelParams
from teambus_worker.models.params import PARAMS
from tests.support.desk import desk


def test_a_task_may_set_exactly_the_parameters_that_a_model_may():
    assert ModelParams.__optional_keys__ == PARAMS


@pytest.mark.parametrize(
    ("keyword", "hint"),
    [("sesion_id", "Did you mean 'session_id'"), ("temprature", "Did you mean 'temperature'"), ("x", "labels, ")],
)
async def test_an_unknown_keyword_is_refused_by_every_way_to_submit(keyword, hint):
    client = Client()
    team = desk()
    for submit in (client.submit, client.run, client.stream):
        with pytest.raises(TypeError, match=hint):
            await submit("desk", "hello", **{keyword: 1})
    for submit in (team.run, team.stream, team.print_response):
        with pytest.raises(TypeError, match=hint):
            await submit("hello", **{keyword: 1})
