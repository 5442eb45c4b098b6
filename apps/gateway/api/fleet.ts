import { z } from "zod";
import { AgentStatus, ToolInfo, WorkerInfo } from "../../../sdk/client/schemas.ts";
import { listAgents } from "../../../shared/agents/registry.ts";
import { listLiveWorkers } from "../../../shared/agents/workers.ts";
import { allow } from "../access/allow.ts";
import type { Services } from "../services.ts";
import { errors, json, type Api } from "./describe-route.ts";

export function addFleetRoutes(api: Api, { db, registry }: Services): void {
  function addList(name: string, summary: string, item: z.ZodObject, read: () => Promise<object[]>): void {
    const path = `/api/${name}`;
    const responses = { 200: json(z.object({ items: z.array(item) }), `The ${name}`), ...errors };
    api.openAPIRegistry.registerPath({ method: "get", path, tags: ["Fleet"], summary, responses });
    api.get(path, name === "workers" ? allow("admin") : allow("tasks", "approve", "admin"), async (c) =>
      c.json({ items: await read() }),
    );
  }

  addList("agents", "List the agents, the default first", AgentStatus, () => listAgents(db));
  addList("tools", "List the tools, with their schemas", ToolInfo, () => registry.tools());
  addList("workers", "List the live workers", WorkerInfo, () => listLiveWorkers(db));
}
