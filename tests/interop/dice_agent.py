"""An agent made with the official Python SDK. Prints its URL, and serves until its input ends."""

import asyncio
import socket
import sys

import uvicorn
from a2a.helpers import new_data_part, new_task_from_user_message, new_text_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route


class Dice(AgentExecutor):
    async def execute(self, context, event_queue):
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        if not context.current_task:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
            await updater.requires_input(updater.new_agent_message([new_text_part("How many sides?")]))
            return
        sides = int(context.get_user_input())
        await updater.start_work()
        await updater.add_artifact([new_text_part("The highest roll ")], artifact_id="answer")
        await updater.add_artifact([new_text_part(f"is {sides}")], artifact_id="answer", append=True, last_chunk=True)
        await updater.add_artifact([new_data_part({"sides": sides})], name="die")
        await updater.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def card_for(url, binding):
    skill = AgentSkill(id="roll", name="Roll", description="Rolls dice.", tags=["dice"], examples=["Roll a die for me"])
    return AgentCard(
        name="Dice",
        description="Knows about dice.",
        version="1",
        supported_interfaces=[AgentInterface(url=url, protocol_binding=binding, protocol_version="1.0")],
        capabilities=AgentCapabilities(streaming=True),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[skill],
    )


def old_card(url):
    modes = {"defaultInputModes": ["text/plain"], "defaultOutputModes": ["text/plain"]}
    about = {"name": "Dice", "description": "Knows about dice.", "version": "1", "skills": []}
    return {**about, **modes, "url": url, "protocolVersion": "0.3.0", "capabilities": {"streaming": True}}


async def main():
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    card = card_for(f"{url}/rpc", "JSONRPC")
    handler = DefaultRequestHandler(agent_executor=Dice(), task_store=InMemoryTaskStore(), agent_card=card)
    routes = [
        *create_agent_card_routes(card),
        *create_agent_card_routes(card_for(f"{url}/rest", "HTTP+JSON"), card_url="/rest.json"),
        Route("/old.json", lambda _: JSONResponse(old_card(f"{url}/rpc"))),
        *create_jsonrpc_routes(handler, "/rpc", enable_v0_3_compat=True),
        *create_rest_routes(handler, path_prefix="/rest"),
    ]
    server = uvicorn.Server(uvicorn.Config(Starlette(routes=routes), log_level="error"))
    serving = asyncio.create_task(server.serve([listener]))
    print(url, flush=True)
    await asyncio.to_thread(sys.stdin.read)
    server.should_exit = server.force_exit = True
    await serving


asyncio.run(main())
