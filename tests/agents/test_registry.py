import pytest

from bridge.agents.base import AgentContext
from bridge.agents.model import ModelAgentConfig
from bridge.agents.pydantic_ai import PydanticAiAgentConfig
from bridge.agents.python import PythonAgentConfig
from bridge.agents.registry import Agents

FORGOTTEN = []


async def forget(generation):
    FORGOTTEN.append(generation)


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        (PythonAgentConfig, {"kind": "python", "target": "absent:reply"}),
        (PydanticAiAgentConfig, {"kind": "pydantic-ai", "target": "absent:agent"}),
        (ModelAgentConfig, {"kind": "model", "model": "absent:model"}),
    ],
)
async def test_a_delete_calls_the_hook_of_an_agent_without_opening_it(tmp_path, kind, keys):
    FORGOTTEN.clear()
    config = kind(forget=f"{__name__}:forget", history="all", **keys)
    agents = Agents({"bot": config}, AgentContext(folder=tmp_path, network=None), 1)
    await agents.forget(["bot"], "key")
    assert FORGOTTEN == ["key"]
