import { z } from "zod";
import { AgentStatus, ToolInfo, WorkerInfo } from "../../../sdk/client/schemas.ts";
import { listAgents, listLiveWorkers, setPaused } from "../../../shared/agents/index.ts";
import type { Caller } from "../../../shared/keys/index.ts";
import { allow } from "../access/allow.ts";
import type { Services } from "../services.ts";
import { findAllowedAgent, visibleAgents } from "../tasks/find.ts";
import { errors, json, type Api } from "./describe-route.ts";

const audiences = {
  agents: allow("tasks", "approve", "admin", "tools", "deployment", "user"),
  tools: allow("tasks", "approve", "admin", "tools", "deployment"),
  workers: allow("deployment"),
};
type Read = (caller: Caller) => Promise<object[]>;

export function addFleetRoutes(api: Api, { db, registry }: Services): void {
  function addList(name: keyof typeof audiences, summary: string, item: z.ZodObject, read: Read): void {
    const path = `/api/${name}`;
    const responses = { 200: json(z.object({ items: z.array(item) }), `The ${name}`), ...errors };
    api.openAPIRegistry.registerPath({ method: "get", path, tags: ["Fleet"], summary, responses });
    api.get(path, audiences[name], async (c) => c.json({ items: await read(c.var.caller) }));
  }

  addList("agents", "List the agents, the default first", AgentStatus, async (caller) =>
    visibleAgents(caller, await listAgents(db)),
  );
  addList("tools", "List the tools, with their schemas", ToolInfo, () => registry.tools());
  addList("workers", "List the live workers", WorkerInfo, () => listLiveWorkers(db));
}

const actions = [
  { action: "pause", paused: true, summary: "Start no more of an agent's runs, for any tenant. Its tasks queue up." },
  { action: "resume", paused: false, summary: "Let a paused agent run again" },
] as const;

export function addPausingRoutes(api: Api, services: Services): void {
  for (const { action, paused, summary } of actions) {
    api.openapi(
      {
        method: "post",
        path: `/api/agents/{name}/${action}`,
        tags: ["Fleet"],
        summary,
        middleware: allow("deployment"),
        request: { params: z.object({ name: z.string() }) },
        responses: { 200: json(AgentStatus, "The agent"), ...errors },
      },
      async (c) => {
        const agent = await findAllowedAgent(services, c.var.caller, c.req.valid("param").name);
        await setPaused(services, agent.name, paused);
        return c.json({ ...agent, paused }, 200);
      },
    );
  }
}
