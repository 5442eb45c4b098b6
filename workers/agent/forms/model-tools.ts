import { z } from "zod";
import { ToolError, type Agent, type AgentInfo, type Skill } from "../../../sdk/index.ts";
import { describeTool } from "../../../shared/agents/index.ts";
import { describeIssues } from "../../../shared/errors.ts";
import type { CallOutcome } from "../../../shared/tools/index.ts";
import { ask } from "../context/ask.ts";
import { callTool } from "../context/call-tool.ts";
import { pathOf, type Frame } from "../context/frame.ts";
import { delegate, handOff } from "../context/other-agents.ts";
import { think } from "../context/report.ts";
import { keyOf } from "../history/keys.ts";
import { DelegationWithData, fleetTools } from "../tools/fleet-tools.ts";
import { loadSkills } from "../tools/load-skills.ts";
import { REPEATED } from "./call-limits.ts";

/** Something that a model can call: one of the agent's tools, or one of the fleet's abilities. */
export interface ModelTool {
  name: string;
  description: string;
  parameters: Record<string, unknown>;
  perform(frame: Frame, given: unknown, place: CallPlace | undefined): Promise<CallOutcome>;
}

/** Where a call stands in the model's message. */
export interface CallPlace {
  /** It names the call. One that middleware makes again has the number of its try after this, as in `0/2`. */
  index: number | string;
  /** Whether an earlier call of that message has the same tool and arguments. */
  isRepeat: boolean;
}

const TWICE_IN_A_REPLY =
  "This reply already made the same call, so it was made only once. If the user wants it twice, ask them first";

/**
 * The agent's tools, and one each to delegate, hand off and load a skill, if it lists agents or skills for those. `typed`
 * are those of its delegates that have `accepts` or `returns`.
 */
export function modelTools(agent: Agent, typed: AgentInfo[] = []): ModelTool[] {
  const tools = (agent.tools ?? []).map((tool): ModelTool => {
    const { name, description, inputSchema } = describeTool(tool);
    const perform: ModelTool["perform"] = async (frame, given, place) => {
      const key = place?.index.toString();
      const isRefused = place?.isRepeat && tool.kind !== "read" && !wasMade(frame, `call/${key}`);
      return isRefused ? refused(REPEATED, TWICE_IN_A_REPLY) : callTool(frame, tool, given, key);
    };
    return { name, description, parameters: withoutDialect(inputSchema), perform };
  });
  if (agent.delegates?.length) {
    tools.push(
      ability(delegationTo(typed), agent.delegates, (frame, { agent: to, ...request }, place) =>
        delegate(frame, to, request, place?.index.toString(), { checkFirst: typed.length > 0 }),
      ),
    );
  }
  if (agent.handoffs?.length) {
    tools.push(ability(fleetTools.handoff, agent.handoffs, (frame, to) => handOff(frame, to.agent, to.note)));
  }
  const skills = loadSkills(agent);
  if (skills.length > 0) tools.push(ability(skillTool(skills), "*", (frame, what) => loadSkill(frame, skills, what)));
  return tools;
}

/** The schemas are in the tool's description, so that a graph with a prompt of its own shows them too. */
function delegationTo(typed: AgentInfo[]): Ability<z.ZodObject & z.ZodType<{ agent: string }>> {
  const { name, description, input } = fleetTools.delegate;
  const shown = (verb: string, schema: AgentInfo["accepts"]): string[] =>
    schema ? [`${verb} data that fits ${JSON.stringify(withoutDialect(schema))}`] : [];
  const lines = typed.map(
    ({ name: agent, accepts, returns }) =>
      `- ${agent} ${[...shown("takes", accepts), ...shown("returns", returns)].join(", and ")}`,
  );
  const shapes = typed.flatMap(({ accepts }) => (accepts ? withoutDialect(accepts) : []));
  if (shapes.length === 0) return { name, description: [description, ...lines].join("\n"), input };
  // Some providers hold arguments to their schema, and fill in only the fields that it names. A reference would dangle here.
  const data = z.unknown().meta(JSON.stringify(shapes).includes('"$ref"') ? {} : { anyOf: shapes });
  return {
    name,
    description: [description.replace("the text", "the text and the data"), ...lines].join("\n"),
    input: DelegationWithData.safeExtend({ data: data.optional() }),
  };
}

/** A task that 0.1.0 left open may have both of two equal calls in its history. */
export function wasMade(frame: Frame, name: string): boolean {
  const key = keyOf(pathOf(frame, name));
  return frame.run.history.timelineOf(key).has(key);
}

export function askTool(): ModelTool {
  return ability(fleetTools.ask, "*", (frame, { question }) => {
    // A small model takes this tool for a place to put the user's question.
    if (question.trim() !== frame.context.text.trim()) return ask(frame, question);
    throw new ToolError("That is the user's own request. Answer it, with another tool if one fits", { code: REPEATED });
  });
}

interface Ability<Input> {
  name: string;
  description: string;
  input: Input;
}

function ability<Input extends z.ZodObject>(
  { name, description, input }: Ability<Input>,
  agents: string[] | "*",
  act: (frame: Frame, input: z.output<Input>, place: CallPlace | undefined) => Promise<unknown>,
): ModelTool {
  const shown = agents === "*" ? input : z.object({ ...input.shape, agent: z.enum(agents) });
  return {
    name,
    description,
    parameters: withoutDialect(z.toJSONSchema(shown, { io: "input" })),
    async perform(frame, given, place) {
      const { data, error } = input.safeParse(given);
      if (error) return refused("invalid_arguments", `Invalid arguments for ${name}: ${describeIssues(error)}`);
      try {
        return { status: "ok", output: await act(frame, data, place) };
      } catch (thrown) {
        if (thrown instanceof ToolError) return refused(thrown.code, thrown.message);
        throw thrown;
      }
    },
  };
}

export function withoutDialect({ $schema: _dialect, ...schema }: Record<string, unknown>): Record<string, unknown> {
  return schema;
}

export function refused(code: string, message: string): CallOutcome {
  return { status: "error", code, message };
}

/** The skills are listed in the tool's description, so that a graph with a prompt of its own shows them too. */
function skillTool(skills: Skill[]): typeof fleetTools.skill {
  const list = skills.map(({ name, description }) => `- ${name}: ${description}`);
  return { ...fleetTools.skill, description: [fleetTools.skill.description, ...list].join("\n") };
}

async function loadSkill(frame: Frame, skills: Skill[], { name, file }: z.infer<typeof fleetTools.skill.input>) {
  const skill = skills.find((each) => each.name === name);
  if (!skill) {
    const known = skills.map((each) => each.name).join(", ");
    throw new ToolError(`There is no skill "${name}". The skills are: ${known}`, { code: "unknown_skill" });
  }
  const text = await skill.read(file);
  think(frame, file ? `Reading ${file} of the skill ${name}` : `Loading the skill ${name}`);
  return file ? { text } : { instructions: text, files: skill.files };
}
