import { z } from "zod";
import { AgentStatus } from "../../../sdk/client/schemas.ts";
import { setPaused } from "../../../shared/agents/pausing.ts";
import { allow } from "../access/allow.ts";
import type { Services } from "../services.ts";
import { findAllowedAgent } from "../tasks/find.ts";
import { errors, json, type Api } from "./describe-route.ts";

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
        middleware: allow("admin"),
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
