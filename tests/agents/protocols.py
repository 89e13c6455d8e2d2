"""The help desk behind each protocol's own package, on loopback. Their imports are slow, so they
wait until a server starts."""

import asyncio
import json
import os

import pydantic_ai as ai
import uvicorn
from starlette.applications import Starlette
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from bridge.gateway import bind
from tests.support.scripting import eventually

TOKEN = "Bearer remote-amber0wl"


class Served:
    """It keeps each request's JSON, wants `TOKEN`, and answers `down` while that is set."""

    def __init__(self, desk):
        self.desk, self.requests, self.down, self.cut_after = desk, [], None, None

    async def __aenter__(self):
        self.agent = self.desk.table("pydantic-ai")["target"]
        self.agent.model.client.max_retries = 0
        self._listener = bind("127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.table = {"kind": self.kind, "url": self.url, "headers": {"Authorization": TOKEN}}
        self._app = Starlette(routes=self.routes())
        self._server = uvicorn.Server(
            uvicorn.Config(
                self._guarded, interface="asgi3", log_config=None, ws="none", lifespan="off"
            )
        )
        # Not `serve`, which would take the signals and end only on a tick of its own.
        self._server.config.load()
        self._server.lifespan = self._server.config.lifespan_class(self._server.config)
        await self._server.startup([self._listener])
        return self

    async def __aexit__(self, *_):
        state = self._server.server_state
        for server in self._server.servers:
            server.close()
        for connection in list(state.connections):
            connection.transport.abort()
        await eventually(lambda: not state.connections)
        await self.close()
        if state.tasks:
            _, left = await asyncio.wait(state.tasks, timeout=1)
            for task in left:
                task.cancel()
        await self.agent.model.client.close()

    async def close(self):
        pass

    async def _guarded(self, scope, receive, send):
        known = dict(scope["headers"]).get(b"authorization") == TOKEN.encode()
        if self.down or not known:
            return await Response(status_code=self.down or 401)(scope, receive, send)
        body = bytearray()

        async def noting():
            message = await receive()
            body.extend(message.get("body", b""))
            if message.get("body") and not message.get("more_body"):
                self.requests.append(json.loads(body))
            return message

        async def cutting(message):
            await send(message)
            if self.cut_after and self.cut_after.encode() in message.get("body", b""):
                self.cut_after = None
                for connection in list(self._server.server_state.connections):
                    connection.transport.close()

        return await self._app(scope, noting, cutting)


class AgUiServer(Served):
    """Pydantic AI's adapter. Each list in `script` is one run's events, in its place."""

    kind = "ag-ui"

    def routes(self):
        from ag_ui.core import Event, RunAgentInput
        from ag_ui.encoder import EventEncoder
        from pydantic import TypeAdapter
        from pydantic_ai.ui.ag_ui import AGUIAdapter

        self.table["history"] = {"recent": 20}
        self.script, self.unscripted = [], lambda given: None

        async def run(request):
            given = RunAgentInput.model_validate_json(await request.body())
            if not (events := self.script.pop(0) if self.script else self.unscripted(given)):
                agent = self.agent
                return await AGUIAdapter.dispatch_request(request, agent=agent, include_usage=True)
            ids, read = {"threadId": given.thread_id, "runId": given.run_id}, TypeAdapter(Event)
            whole = [{"type": "RUN_STARTED"}, *events]
            typed = [read.validate_python(e | ids if "RUN_" in e["type"] else e) for e in whole]
            return StreamingResponse(
                map(EventEncoder().encode, typed), media_type="text/event-stream"
            )

        return [Route("/", run, methods=["POST"])]


class A2aServer(Served):
    """The SDK's server. `work(context, updater)` does a task; by default the desk's agent does."""

    kind = "a2a"

    def routes(self):
        os.environ["OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"] = "false"  # or its import warns
        from a2a import types
        from a2a.helpers import new_task_from_user_message
        from a2a.server.agent_execution import AgentExecutor
        from a2a.server.request_handlers import DefaultRequestHandler
        from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
        from a2a.server.tasks import InMemoryTaskStore, TaskUpdater

        served = self
        self.part, self.work, self.reply = types.Part, self._ask_the_desk, None
        self.cancelled, self.histories, self._waiting = asyncio.Event(), {}, {}

        class Executor(AgentExecutor):
            async def execute(self, context, queue):
                updater = TaskUpdater(queue, context.task_id, context.context_id)
                if served.reply:
                    parts, role = [types.Part(text=served.reply)], types.Role.ROLE_AGENT
                    await queue.enqueue_event(types.Message(message_id="m", role=role, parts=parts))
                    return
                if not context.current_task:
                    await queue.enqueue_event(new_task_from_user_message(context.message))
                await updater.start_work()
                await served.work(context, updater)

            async def cancel(self, context, queue):
                served.cancelled.set()
                await TaskUpdater(queue, context.task_id, context.context_id).cancel()

        interface = types.AgentInterface(
            url=f"{self.url}/rpc", protocol_binding="JSONRPC", protocol_version="1.0"
        )
        self.card = types.AgentCard(
            name="desk",
            description="A help desk",
            version="1",
            supported_interfaces=[interface],
            capabilities=types.AgentCapabilities(streaming=True),
            default_input_modes=["text/plain"],
            default_output_modes=["text/plain"],
            skills=[types.AgentSkill(id="help", name="Help", description="Helps", tags=["help"])],
        )
        self.tasks = InMemoryTaskStore()
        self.handler = DefaultRequestHandler(Executor(), self.tasks, self.card)
        return [
            *create_agent_card_routes(self.card),
            *create_jsonrpc_routes(self.handler, "/rpc", enable_v0_3_compat=True),
        ]

    async def close(self):
        await self.handler.aclose()

    def says(self, updater, text, **metadata):
        return updater.new_agent_message([self.part(text=text)], metadata=metadata or None)

    @property
    def sent(self):
        return [r["params"]["message"] for r in self.requests if "message" in r["params"]]

    async def _ask_the_desk(self, context, updater):
        agent, text = self.agent, context.get_user_input()
        options = {"message_history": self.histories.get(context.context_id), "user_prompt": text}
        if waiting := self._waiting.pop(context.task_id, None):
            answers = ai.DeferredToolResults(approvals={waiting: text == "yes"})
            options |= {"user_prompt": None, "deferred_tool_results": answers}
        begun = False

        async def stream(_, events):
            nonlocal begun
            async for event in events:
                match event:
                    case (
                        ai.PartStartEvent(part=ai.TextPart(content=piece))
                        | ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=piece))
                    ):
                        await updater.add_artifact([self.part(text=piece)], "reply", append=begun)
                        begun = True

        try:
            result = await agent.run(**options, event_stream_handler=stream)
        except ai.ModelHTTPError as error:
            await updater.failed(self.says(updater, str(error), retry=error.status_code >= 429))
            return
        self.histories[context.context_id] = result.all_messages()
        if isinstance(result.output, str):
            await updater.complete()
        else:
            [call] = result.output.approvals
            self._waiting[context.task_id] = call.tool_call_id
            question = f"Allow {call.tool_name} {call.args}?"
            await updater.requires_input(self.says(updater, question, choices=["yes", "no"]))
