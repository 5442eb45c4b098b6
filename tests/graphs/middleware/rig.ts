import { tool } from "@langchain/core/tools";
import { createAgent, type AgentMiddleware } from "langchain";
import { z } from "zod";
import { defineAgent, type Agent, type Tool } from "../../../sdk/index.ts";
import { guardedNote, note } from "../../support/notes.ts";
import type { Script, ScriptedCall } from "../../support/scripted-model.ts";
import { startScriptedOpenAi } from "../../support/scripted-openai.ts";

/** A request that has the model make these calls, one round after another, and then answer with all their results. */
export const calling = (...rounds: (ScriptedCall | ScriptedCall[])[]): string =>
  JSON.stringify(rounds.map((round) => [round].flat()));

export const call = (name: string, given: object): ScriptedCall => ({ name, arguments: given });

export const followRequest: Script = ({ user, results }) => {
  if (!user.startsWith("[[")) return "Made up";
  let made = 0;
  const calls = (JSON.parse(user) as ScriptedCall[][]).find((round) => (made += round.length) > results.length);
  return calls ? { calls } : results.join(" | ");
};

export async function startRig() {
  const model = await startScriptedOpenAi(followRequest);
  /** What the graph's own tool has been run with. */
  const mailed: string[] = [];
  const mail = tool(({ to }) => (mailed.push(to), `mailed ${to}`), {
    name: "mail",
    description: "Send a mail",
    schema: z.object({ to: z.string().refine((to) => to !== "everyone", "Too many"), copies: z.number().default(1) }),
  });
  const about = (name: string, tools: Tool[] = []) => ({
    name,
    description: name,
    tools: [note, guardedNote, ...tools],
    model: { name: "openai:m", baseUrl: model.url, apiKey: "k" },
  });
  type Extras = { tools?: Tool[]; own?: (typeof mail)[]; version?: "v1" | "v2" };
  const agentWith = (name: string, middleware: AgentMiddleware[], { tools, own = [], version }: Extras = {}): Agent =>
    defineAgent({
      ...about(name, tools),
      graph: (kit) => createAgent({ model: kit.model, tools: [...kit.tools, mail, ...own], middleware, version }),
    });
  return { model, mail, mailed, about, agentWith };
}
