import { interopSafeParse, type InteropZodObject } from "@langchain/core/utils/types";
import { z } from "zod";
import type { GraphAgent } from "../../../sdk/agent.ts";
import type { AgentContext } from "../../../sdk/index.ts";
import { userIdOf } from "../../../sdk/client/memory.ts";
import { fieldsOf, type Declarations } from "./graph-declarations.ts";

type Values = Record<string, unknown>;

/** What LangGraph's own server gives each run beside its input. */
export interface RunValues {
  configurable: Values;
  context: Values;
}

/** LangGraph finds its checkpoints by these, and its private keys begin with two underscores. */
const FLEET_KEY = /^(__|checkpoint_(id|ns|map)$|thread_id$)/;
const USER_KEYS = ["userId", "user_id"];
const Issue = z.object({ path: z.array(z.unknown()), message: z.string(), keys: z.array(z.string()).default([]) });

/** A graph's `configurable` and runtime context for one task, or why the task's metadata cannot make them. */
export async function runValuesOf(
  agent: GraphAgent,
  declared: Declarations,
  request: AgentContext,
): Promise<RunValues | { fault: string }> {
  const { metadata, taskId } = request;
  const ownConfigurable = agent.configurable && { ...(await agent.configurable(request)) };
  const ownContext = agent.runtimeContext && { ...(await agent.runtimeContext(request)) };
  const wanted = (values: Values): Values => ({
    ...pick(values, declared.contextKeys),
    ...userKeys(values, declared.contextSchemas),
  });
  // A node may read either, so a caller must not set in one what the agent has fixed in the other.
  const defaults = { ...wanted(metadata), ...wanted({ ...ownConfigurable, ...ownContext }) };
  const chosen = ownConfigurable ?? defaults;
  const configurable = {
    ...Object.fromEntries(Object.entries(chosen).filter(([key]) => !FLEET_KEY.test(key))),
    run_id: taskId,
    graph_id: agent.name,
    assistant_id: agent.name,
  };

  // A schema that was written for `configurable` is checked against the context, so the two must agree.
  const configured = pick({ ...declared.bound.configurable, ...configurable }, declared.contextKeys);
  const context: Values = ownContext ?? { ...declared.bound.context, ...configured, ...defaults };
  // A strict schema would refuse the user's keys, which the graph has not asked for.
  for (const { keys } of issuesOf(context, declared))
    for (const key of keys) if (USER_KEYS.includes(key)) delete context[key];

  const source = agent.runtimeContext ? "runtimeContext" : "metadata";
  const faults = issuesOf(context, declared).map(({ path, message }) => `${[source, ...path].join(".")}: ${message}`);
  if (faults.length === 0) return { configurable, context };
  return { fault: `The request does not fit the context schema of ${agent.name}. ${[...new Set(faults)].join("; ")}` };
}

/**
 * The one user under both spellings, so that a caller whose `userId` is fixed by a token cannot be another by `user_id`.
 * It is text, as the namespaces of a store are, unless the graph asks for a number.
 */
function userKeys(metadata: Values, schemas: InteropZodObject[]): Values {
  const userId = metadata.userId ?? metadata.user_id;
  if (userId === undefined || userId === null) return {};
  const text = userIdOf({ userId }) ?? userId;
  const takesText = (key: string): boolean =>
    schemas.every((schema) => {
      const field = fieldsOf(schema)[key];
      return !field || interopSafeParse(field, text).success;
    });
  return Object.fromEntries(USER_KEYS.map((key) => [key, takesText(key) ? text : userId]));
}

function issuesOf(context: Values, { contextSchemas }: Declarations): z.infer<typeof Issue>[] {
  return contextSchemas.flatMap((schema) => {
    const parsed = interopSafeParse(schema, context);
    return parsed.success ? [] : z.array(Issue).parse(parsed.error.issues);
  });
}

function pick(values: Values, keys: string[]): Values {
  return Object.fromEntries(Object.entries(values).filter(([key]) => keys.includes(key)));
}
