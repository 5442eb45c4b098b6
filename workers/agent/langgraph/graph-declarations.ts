import {
  getInteropZodObjectShape,
  interopSafeParse,
  isInteropZodObject,
  type InteropZodObject,
  type InteropZodType,
} from "@langchain/core/utils/types";
import { z } from "zod";
import { CONTEXT_SCHEMA, INPUT_DEFINITION } from "../../../shared/checkpoints/index.ts";
import { annotatedKeysOf } from "./annotated-context.ts";
import { shapeOf } from "./graph-shape.ts";

/** What a graph says of itself, as far as it bears on what it is given and what it gives. */
export interface Declarations {
  nodes: string[];
  channels: string[];
  /** The fields of its input. Undefined for the functional API, which takes any value. */
  inputFields: string[] | undefined;
  /** The keys of the runtime context that it, its subgraphs or its middleware ask for. */
  contextKeys: string[];
  contextSchemas: InteropZodObject[];
  /** What `withConfig` has given it. */
  bound: { configurable?: Record<string, unknown>; context?: Record<string, unknown> };
  /** The nodes that run a subgraph, and are always followed by another that does. */
  followedByAgent: string[];
  /** These two are known only of the result of `createAgent`, and not of the graph in it. */
  middleware?: { name: string; seesReplies: boolean }[];
  /** Null if it has none. `phrases` are those that it is set to end with, in place of the response's JSON. */
  responseFormat?: { phrases: string[] } | null;
}

const Fields = z.record(z.string(), z.unknown());
const ZodObject = z.custom<InteropZodObject>(isInteropZodObject).optional().catch(undefined);
const Builder = z.object({
  edges: z.set(z.tuple([z.string(), z.string()])).catch(new Set<[string, string]>()),
  [INPUT_DEFINITION]: Fields.optional(),
  [CONTEXT_SCHEMA]: ZodObject,
});
const Middleware = z.object({
  name: z.string(),
  contextSchema: ZodObject,
  afterModel: z.unknown().optional(),
  afterAgent: z.unknown().optional(),
  wrapModelCall: z.unknown().optional(),
});
const CreatedAgent = z.object({
  graph: z.unknown(),
  options: z.object({ middleware: z.array(Middleware).default([]), responseFormat: z.unknown().optional() }),
});
const ToolStrategy = z.object({ options: z.object({ toolMessageContent: z.string() }) });

const known = new WeakMap<object, Declarations>();

/** Takes a compiled graph, or the result of `createAgent`. */
export function declarationsOf(graph: unknown): Declarations {
  if (typeof graph !== "object" || graph === null) return ofCompiled(graph);
  const declarations = known.get(graph) ?? ofCreatedAgent(graph) ?? ofCompiled(graph);
  known.set(graph, declarations);
  return declarations;
}

function ofCreatedAgent(agent: object): Declarations | undefined {
  const { graph, options } = CreatedAgent.safeParse(agent).data ?? {};
  if (!options) return undefined;
  const own = declarationsOf(graph);
  // A middleware's optional keys are its settings, such as which tools are reviewed, and no caller may change those.
  const required = options.middleware.flatMap(({ contextSchema }) =>
    Object.entries(contextSchema ? fieldsOf(contextSchema) : {}).flatMap(([key, field]) =>
      interopSafeParse(field, undefined).success ? [] : key,
    ),
  );
  return {
    ...own,
    contextKeys: [...own.contextKeys, ...required],
    contextSchemas: [...own.contextSchemas, ...options.middleware.flatMap(({ contextSchema }) => contextSchema ?? [])],
    middleware: options.middleware.map(({ name, afterModel, afterAgent, wrapModelCall }) => ({
      name,
      seesReplies: Boolean(afterModel ?? afterAgent ?? wrapModelCall),
    })),
    responseFormat: options.responseFormat ? { phrases: phrasesOf(options.responseFormat) } : null,
  };
}

function phrasesOf(responseFormat: unknown): string[] {
  return [responseFormat].flat().flatMap((each) => ToolStrategy.safeParse(each).data?.options.toolMessageContent ?? []);
}

function ofCompiled(graph: unknown): Declarations {
  const { nodes = {}, channels = {}, config = {}, builder = {} } = shapeOf(graph) ?? {};
  const { edges, [INPUT_DEFINITION]: input, [CONTEXT_SCHEMA]: schema } = Builder.parse(builder);
  const runsSubgraph = (node: string): boolean => Boolean(nodes[node]?.subgraphs.length);
  return {
    nodes: Object.keys(nodes),
    channels: Object.keys(channels),
    inputFields: input && Object.keys(input),
    contextKeys: [
      ...(schema ? Object.keys(fieldsOf(schema)) : annotatedKeysOf(builder)),
      ...Object.values(nodes).flatMap(({ subgraphs }) => subgraphs.flatMap((each) => declarationsOf(each).contextKeys)),
    ],
    contextSchemas: schema ? [schema] : [],
    bound: config,
    followedByAgent: [...edges].flatMap(([from, to]) => (runsSubgraph(from) && runsSubgraph(to) ? from : [])),
  };
}

export function fieldsOf(schema: InteropZodObject): Record<string, InteropZodType> {
  return getInteropZodObjectShape(schema);
}
