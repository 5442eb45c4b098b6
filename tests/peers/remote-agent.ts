import { randomUUID } from "node:crypto";
import { Hono } from "hono";
import { listen, type Listener } from "../../shared/http/index.ts";

export interface RemoteTask {
  id: string;
  contextId: string;
  status: { state: string; message?: object };
  artifacts?: object[];
  /** The messages that it was sent. */
  received: { messageId: string; contextId?: string; parts: object[]; metadata?: object }[];
}

const words = (text: string) => ({ messageId: randomUUID(), role: "ROLE_AGENT", parts: [{ text }] });

export function moveTo(task: RemoteTask, state: string, text?: string) {
  task.status = { state: `TASK_STATE_${state}`, message: text === undefined ? undefined : words(text) };
}

/**
 * Someone else's A2A agent, whose tasks move only when a test moves them. It does not stream, and it makes a new task
 * for every send, so a repeat shows.
 */
export function remoteAgent() {
  let listener: Listener;
  const remote = {
    url: "",
    tasks: [] as RemoteTask[],
    /** May hold a request up, or answer in the agent's place. */
    intercept: undefined as ((method: string) => Promise<object | void> | object | void) | undefined,
    async start() {
      const port = Number(URL.parse(remote.url)?.port ?? 0);
      listener = await listen(app.fetch, { host: "127.0.0.1", port, setting: "" });
      remote.url = listener.url;
    },
    stop: () => listener.close(0),
  };

  function answer(
    method: string,
    { id, message }: { id: string; message: RemoteTask["received"][0] & { taskId?: string } },
  ) {
    if (method === "SendMessage" && !message.taskId) {
      const contextId = message.contextId ?? randomUUID();
      const task = { id: randomUUID(), contextId, status: { state: "TASK_STATE_WORKING" }, received: [message] };
      remote.tasks.push(task);
      return { result: { task } };
    }
    const task = remote.tasks.find((each) => each.id === (id ?? message.taskId));
    if (!task) return { error: { code: -32001, message: "No such task" } };
    if (method === "CancelTask") moveTo(task, "CANCELED");
    if (method === "SendMessage") task.received.push(message);
    return { result: method === "SendMessage" ? { task } : task };
  }

  const app = new Hono()
    .use(async (c, next) => (c.req.header("x-key") === "secret" ? next() : c.text("Who are you?", 401)))
    .get("/.well-known/agent-card.json", (c) =>
      c.json({
        name: "Poetry Inc.",
        description: "Writes poems.",
        supportedInterfaces: [{ url: remote.url, protocolBinding: "JSONRPC", protocolVersion: "1.0" }],
        skills: [
          { id: "haiku", description: "Writes a haiku.", tags: ["verse"], examples: ["Write a haiku about rain"] },
        ],
      }),
    )
    .post("/", async (c) => {
      const { id, method, params } = await c.req.json();
      const instead = await remote.intercept?.(method);
      return instead instanceof Response
        ? instead
        : c.json({ jsonrpc: "2.0", id, ...(instead ?? answer(method, params)) });
    });
  return remote;
}
