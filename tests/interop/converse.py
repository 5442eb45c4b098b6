"""Talks to an agent with the official Python client, on one binding, and prints what it saw as JSON."""

import asyncio
import json
import sys

import grpc
from a2a.client import ClientConfig, create_client
from a2a.helpers import get_artifact_text, get_data_parts, get_message_text, new_text_message
from a2a.types import CancelTaskRequest, GetTaskRequest, ListTasksRequest, Role, SendMessageRequest, TaskState
from a2a.utils.errors import TaskNotFoundError


async def send(client, text, **ids):
    request = SendMessageRequest(message=new_text_message(text, role=Role.ROLE_USER, **ids))
    return [event async for event in client.send_message(request)]


async def main(url, binding):
    def connect(streaming):
        channels = grpc.aio.insecure_channel
        config = ClientConfig(streaming=streaming, supported_protocol_bindings=[binding], grpc_channel_factory=channels)
        return create_client(url, config)

    async with await connect(streaming=False) as blocking, await connect(streaming=True) as streaming:
        [asked] = await send(blocking, "Greet me")
        task = asked.task
        events = await send(streaming, "艾达", task_id=task.id, context_id=task.context_id)
        chunks = [event.artifact_update.artifact for event in events if event.HasField("artifact_update")]
        stored = await blocking.get_task(GetTaskRequest(id=task.id))

        [second] = await send(blocking, "Greet me again", context_id=task.context_id)
        canceled = await blocking.cancel_task(CancelTaskRequest(id=second.task.id))
        listed = await blocking.list_tasks(ListTasksRequest(context_id=task.context_id))
        try:
            unknown = str(await blocking.get_task(GetTaskRequest(id="no-such-task")))
        except TaskNotFoundError:
            unknown = "not found"

    seen = {
        "question": get_message_text(task.status.message),
        "streamed": "".join(get_artifact_text(chunk) for chunk in chunks),
        "data": [data for artifact in stored.artifacts for data in get_data_parts(artifact.parts)],
        "states": [TaskState.Name(each.status.state) for each in (task, events[-1].status_update, canceled)],
        "listed": len(listed.tasks),
        "unknown": unknown,
    }
    print(json.dumps(seen))


asyncio.run(main(*sys.argv[1:]))
