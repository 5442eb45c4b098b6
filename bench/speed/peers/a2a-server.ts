import { execFileSync } from "node:child_process";
import { AgentCard, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent } from "@a2a-js/sdk";
import { AgentEvent, DefaultRequestHandler, type AgentExecutor, type TaskStore } from "@a2a-js/sdk/server";
import { DatabaseTaskStore } from "@a2a-js/sdk/server/database";
import { jsonRpcHandler, UserBuilder } from "@a2a-js/sdk/server/express";
import { Kysely, PostgresDialect } from "kysely";
import pg from "pg";
import { databaseUrl, serve } from "./serve.ts";

export function databaseStore(): TaskStore {
  execFileSync("node_modules/.bin/a2a-db", ["upgrade"]);
  const pool = new pg.Pool({ connectionString: databaseUrl });
  return new DatabaseTaskStore(new Kysely({ dialect: new PostgresDialect({ pool }) }));
}

/** The official SDK's server, publishing what Taskfleet does for a task: submitted, working, the answer, completed. */
export function serveA2a(store: TaskStore, answer: (text: string, contextId: string) => Promise<string>): void {
  const executor: AgentExecutor = {
    async execute({ taskId, contextId, userMessage }, bus) {
      const moveTo = (state: string): void =>
        bus.publish(AgentEvent.statusUpdate(TaskStatusUpdateEvent.fromJSON({ taskId, contextId, status: { state } })));
      const task = Task.fromJSON({ id: taskId, contextId, status: { state: "TASK_STATE_SUBMITTED" } });
      bus.publish(AgentEvent.task({ ...task, history: [userMessage] }));
      moveTo("TASK_STATE_WORKING");
      const content = userMessage.parts[0]?.content;
      const text = await answer(content?.$case === "text" ? content.value : "", contextId);
      const artifact = { artifactId: "answer", parts: [{ text }] };
      bus.publish(AgentEvent.artifactUpdate(TaskArtifactUpdateEvent.fromJSON({ taskId, contextId, artifact })));
      moveTo("TASK_STATE_COMPLETED");
      bus.finished();
    },
    cancelTask: () => Promise.resolve(),
  };
  const card = AgentCard.fromJSON({
    name: "peer",
    capabilities: {},
    supportedInterfaces: [{ url: "/", protocolBinding: "JSONRPC", protocolVersion: "1.0" }],
  });
  const requestHandler = new DefaultRequestHandler(card, store, executor);
  serve((app) => app.use(jsonRpcHandler({ requestHandler, userBuilder: UserBuilder.noAuthentication })));
}
