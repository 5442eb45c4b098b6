import { z } from "zod";
import { publicCard } from "../a2a/card.ts";
import { requestedVersion } from "../a2a/over-http.ts";
import { cardReply } from "../a2a/routes.ts";
import { allow } from "../access/allow.ts";
import { errors, json, type Api } from "../api/describe-route.ts";
import { publicUrlOf } from "../http/request.ts";
import type { Services } from "../services.ts";
import { visibleAgents } from "../tasks/find.ts";

const Card = z.looseObject({ name: z.string() }).meta({ description: "An A2A agent card." });

export function addCardShortcuts(api: Api, services: Services): void {
  function describe(path: string, summary: string, reply: z.ZodType): string {
    const responses = { 200: json(reply, summary), ...errors };
    api.openAPIRegistry.registerPath({ method: "get", path, tags: ["Shortcuts"], summary, responses });
    return path;
  }

  api.get(describe("/agent-card", "The default agent's card", Card), allow("anyone"), (c) => cardReply(c, services));
  api.get(
    describe("/agents", "Every agent's card", z.object({ agents: z.array(Card) })),
    allow("tasks", "user"),
    async (c) => {
      const baseUrl = publicUrlOf(c, services.settings);
      const agents = visibleAgents(c.var.caller, await services.registry.agents());
      return c.json({ agents: agents.map((agent) => publicCard(services, baseUrl, agent, requestedVersion(c))) });
    },
  );
}
