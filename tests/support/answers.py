"""Holds every door that any test calls in this process to what the OpenAPI document lists."""

import json

import pytest

from bridge.routes import app
from bridge.routes.refusals import refusals_of


@pytest.fixture(autouse=True)
def unlisted_answers():
    unlisted, serve = set(), app._serve

    async def watched(gateway, methods, request):
        response = await serve(gateway, methods, request)
        door, status = methods.get(request.method) or methods["GET"], response.status_code
        if status not in door.statuses:
            code = json.loads(response.body)["code"] if status >= 400 else None
            if code not in refusals_of(door).get(status, ()):
                unlisted.add((door.handler.__name__, status, code))
        return response

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(app, "_serve", watched)
        yield unlisted
    assert not unlisted, f"add to routes/refusals.py, or to the door's statuses: {unlisted}"
