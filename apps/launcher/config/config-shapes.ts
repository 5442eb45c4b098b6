import { z } from "zod";
import type { ModelOptions, ModelPrice } from "../../../sdk/agent.ts";
import { faultInRule, fieldsOfSchema, RULE_SHAPE, ruleFields } from "../../../sdk/approvals/rule.ts";
import { Overlap, ScheduleName } from "../../../sdk/client/schedules.ts";
import { WebhookEventType, webhookFields } from "../../../sdk/client/webhooks.ts";
import type {
  Agent,
  Config,
  NewSchedule,
  OtherDatabase,
  StandingWebhook,
  StoreOptions,
  Tool,
} from "../../../sdk/index.ts";
import type { ApprovalRule } from "../../../sdk/tool.ts";
import { faultIn, inputSchemaOf } from "../../../shared/agents/index.ts";
import { messageOf } from "../../../shared/errors.ts";
import { longestTimerMs } from "../../../shared/settings/index.ts";
import { typesMatching } from "../../../shared/webhooks/index.ts";
import { fleetTools } from "../../../workers/agent/tools/fleet-tools.ts";

// A config is loaded with no type check, so these catch what the compiler would have, and what it cannot.
// `satisfies` keeps them in step with the SDK's types. Each message finishes the sentence "It must be ...".

type Fields<Shape> = Record<keyof Shape, z.ZodType>;

const text = z.string("some text").regex(/\S/, "some text");
const texts = z.array(text, "a list of strings");
const flag = z.boolean("true or false");
const list = z.array(z.unknown(), "a list");
const callback = z.custom((value) => typeof value === "function", "a function");
const countError = "a whole number above 0";
const count = z.int(countError).positive(countError);
const timeout = count.max(longestTimerMs, `at most ${longestTimerMs}`);
const agentNames = z.union([z.literal("*"), z.array(z.string())], 'a list of agents or their names, or "*"');

function matching(pattern: RegExp, error: string) {
  return z.string(error).regex(pattern, error);
}

function fields<Shape extends z.ZodRawShape>(shape: Shape, error: string) {
  return z.strictObject(shape, {
    error: (issue) => (issue.code === "unrecognized_keys" ? `The options are ${Object.keys(shape).join(", ")}` : error),
  });
}

/** Checks a value as the one shape that it looks like, so that the message is about that shape. */
function either(pick: (value: unknown) => z.ZodType) {
  return z.unknown().superRefine((value, context) => {
    for (const issue of pick(value).safeParse(value).error?.issues ?? []) context.addIssue({ ...issue });
  });
}

const has = (value: unknown, name: string) => typeof value === "object" && value !== null && name in value;
const hasMethod = (value: unknown, name: string) =>
  typeof value === "object" && value !== null && typeof Reflect.get(value, name) === "function";

/** `describe` throws for a schema that JSON Schema cannot stand for. */
function ofJson(kind: z.ZodType<z.ZodType>, describe: (schema: z.ZodType) => unknown) {
  return kind.superRefine((schema, context) => {
    try {
      describe(schema);
    } catch (error) {
      context.addIssue(`a schema of JSON values (${messageOf(error)})`);
    }
  });
}

function objectSchema(io: "input" | "output") {
  const kind = z.instanceof(z.ZodObject, { error: "a z.object(...) of zod 4" });
  return ofJson(kind, (schema) => z.toJSONSchema(schema, { io }));
}

const anySchema = z.instanceof(z.ZodType, { error: "a schema of zod 4, such as z.object(...)" });

const YEAR_MS = 366 * 24 * 60 * 60_000;
const reservedNames = Object.values(fleetTools).map(({ name }) => name);
const approvalRule = fields(ruleFields satisfies Fields<ApprovalRule<unknown>>, `true, false or ${RULE_SHAPE}`);

const database = fields(
  {
    name: matching(/^[\w-]{1,48}$/, "1 to 48 letters, digits, - or _"),
    // What it holds is checked by the tool service, since no other role needs it.
    url: z.union([z.string(), callback], "a string, or a function that gives one").optional(),
    standIn: z.union([text, callback], "SQL, or a function of db").optional(),
  } satisfies Fields<OtherDatabase>,
  "a database made by defineDatabase",
);

const OwnTool = fields(
  {
    name: matching(/^[\w-]{1,64}$/, "1 to 64 letters, digits, - or _").refine(
      (name) => !reservedNames.includes(name),
      `another name, because ${reservedNames.join(", ")} are the fleet's own tools`,
    ),
    description: text,
    kind: z.enum(["read", "write", "external"], '"read", "write" or "external"'),
    database: database.optional(),
    idempotent: z.union([flag, z.object({ when: callback })], "true, false or { when }").optional(),
    input: objectSchema("input"),
    output: objectSchema("output"),
    approval: either((value) => (typeof value === "boolean" ? flag : approvalRule)).optional(),
    artifact: callback.optional(),
    timeoutMs: timeout.optional(),
    concurrency: count.optional(),
    rateLimit: fields({ max: count, perMs: count.max(YEAR_MS, "at most a year") }, "{ max, perMs }").optional(),
    run: callback,
  } satisfies Fields<Tool>,
  "a tool made by defineTool",
);

const webUrl = z.url({ protocol: /^https?$/, error: "an http:// or https:// URL" });
const secrets = z.record(z.string(), z.string("a string").optional(), "an object of strings");
const httpServer = fields(
  { name: text, url: webUrl, headers: secrets.optional() },
  "{ name, url } or { name, command }",
);
const stdioServer = fields(
  {
    name: text,
    command: text,
    args: z.array(z.string("a string"), "a list of strings").optional(),
    env: secrets.optional(),
    cwd: text.optional(),
  },
  "{ name, url } or { name, command }",
);
const MountedTool = OwnTool.extend({
  kind: z.enum(
    ["read", "external"],
    '"read" or "external", since a mounted tool has no part in the ledger\'s transaction',
  ),
  database: z.undefined("left out, since a mounted tool has no db").optional(),
  mount: z.object({ server: either((value) => (has(value, "command") ? stdioServer : httpServer)), tool: text }),
});

const WithRule = z.object({
  approval: approvalRule,
  input: z.unknown(),
  mount: z.object({ given: z.array(z.string()) }).optional(),
});

export const ToolShape = either((value) => (has(value, "mount") ? MountedTool : OwnTool)).superRefine(
  (tool, context) => {
    const { approval, input, mount } = WithRule.safeParse(tool).data ?? {};
    // The fields that only a mounted server knows are checked by the tool service, once that has listed them.
    const fault = faultInRule(approval, mount && !mount.given.includes("input") ? undefined : fieldsOfSchema(input));
    if (fault) context.addIssue({ code: "custom", path: ["approval", fault.option], message: fault.mustBe });
  },
);

const dollars = z.number("dollars for a million tokens").min(0, "0 or more");
const efforts = ["none", "minimal", "low", "medium", "high", "xhigh", "max"] as const;
const modelOptions = fields(
  {
    name: text.optional(),
    baseUrl: z.string("a URL").optional(),
    apiKey: z.string("a string").optional(),
    temperature: z.number("a number").min(0, "0 or more").optional(),
    maxTokens: count.optional(),
    timeoutMs: timeout.optional(),
    api: z.enum(["chat", "responses"], '"chat" or "responses"').optional(),
    reasoning: z.enum(efforts, `one of ${efforts.join(", ")}`).optional(),
    extraBody: z.record(z.string(), z.unknown(), "an object").optional(),
    headers: secrets.optional(),
    contextTokens: count.optional(),
    price: fields(
      {
        input: dollars,
        output: dollars,
        cachedInput: dollars.optional(),
        cacheWrite: dollars.optional(),
      } satisfies Fields<ModelPrice>,
      "{ input, output, cachedInput, cacheWrite }",
    ).optional(),
  } satisfies Fields<ModelOptions>,
  "a model's name, its options, or a LangChain chat model",
);
const model = either((value) => (typeof value === "string" || hasMethod(value, "invoke") ? z.unknown() : modelOptions));

const OwnAgent = fields(
  {
    name: matching(
      /^[a-z0-9][a-z0-9_-]{0,63}$/,
      "1 to 64 lower-case letters, digits, - or _, led by a letter or digit",
    ),
    description: text,
    version: z.string('a string, such as "2"').optional(),
    examples: texts.optional(),
    tags: texts.optional(),
    routable: flag.optional(),
    deduplicate: flag.optional(),
    forUsers: flag.optional(),
    accepts: ofJson(anySchema, (schema) => faultIn(inputSchemaOf(schema), {})).optional(),
    returns: ofJson(anySchema, (schema) => faultIn(z.toJSONSchema(schema, { io: "output" }), {})).optional(),
    tools: list.optional(),
    delegates: agentNames.optional(),
    handoffs: agentNames.optional(),
    skills: z.array(z.union([text, z.instanceof(URL)], "a folder's path or URL"), "a list of folders").optional(),
    model: model.optional(),
    fallbackModel: model.optional(),
    offline: callback.optional(),
    compression: either((value) =>
      typeof value === "boolean" ? flag : fields({ keepTurns: count }, "true, false or { keepTurns }"),
    ).optional(),
    profile: flag.optional(),
    concurrency: count.optional(),
    rateLimit: fields({ max: count, perMs: count }, "{ max, perMs }").optional(),
    deadlineMs: timeout.optional(),
    attempts: count.optional(),
    budget: fields(
      {
        modelCalls: count.optional(),
        tokens: count.optional(),
        costUsd: z.number("an amount of dollars above 0").positive("an amount of dollars above 0").optional(),
        toolCalls: count.optional(),
        timeMs: timeout.optional(),
      },
      "{ modelCalls, tokens, costUsd, toolCalls, timeMs }",
    ).optional(),
    instructions: z.union([text, callback], "some text, or a function that gives it").optional(),
    run: callback.optional(),
    graph: z.custom((value) => typeof value === "function", "a function: ({ model, tools }) => graph").optional(),
    input: callback.optional(),
    output: callback.optional(),
    exposesState: z.boolean("true or false").optional(),
    configurable: callback.optional(),
    runtimeContext: callback.optional(),
    stream: z.boolean("true or false").optional(),
    checkpoints: z.enum(["steps", "effects"], '"steps" or "effects"').optional(),
    maxSteps: count.optional(),
    maxToolCalls: count.optional(),
    argumentRetries: z.int("a whole number").min(0, "0 or more").optional(),
    onToolError: callback.optional(),
  } satisfies Fields<Extract<Agent, { graph: object }>> & Fields<Extract<Agent, { instructions: unknown }>>,
  "an agent made by defineAgent",
);

const RemoteAgent = OwnAgent.extend({
  remote: z.object({ card: webUrl, headers: secrets.optional() }),
});

export const AgentShape = either((value) => (has(value, "remote") ? RemoteAgent : OwnAgent));

const migration = z.custom(
  (value) => typeof value === "string" || hasMethod(value, "up"),
  "SQL, or an object with an up(db) function",
);

const { url, secret } = webhookFields();
const eventError = `"*", "task.*", "approval.*" or one of ${WebhookEventType.options.join(", ")}`;
const event = z.string(eventError).refine((pattern) => typesMatching(pattern).length > 0, eventError);
const eventsError = 'a list of one or more events, such as ["approval.*"]';
const webhook = fields(
  {
    url,
    secret: secret.optional(),
    events: z.array(event, eventsError).min(1, eventsError).optional(),
  } satisfies Fields<StandingWebhook>,
  "{ url, events, secret }",
);

export const ScheduleShape = fields(
  {
    name: ScheduleName,
    cron: z.string('a cron line, such as "0 8 * * 1-5"'),
    timezone: z.string('a time zone, such as "Europe/Berlin"').optional(),
    agent: z.string("an agent's name"),
    text: z.string("some text").optional(),
    data: z.unknown().optional(),
    metadata: z.record(z.string(), z.unknown(), "an object").optional(),
    overlap: Overlap.optional(),
  } satisfies Fields<NewSchedule>,
  "{ name, cron, timezone, agent, text }",
);

const embedder = z.custom(
  (value) =>
    typeof value === "string"
      ? /\S/.test(value)
      : typeof value === "function" || (hasMethod(value, "embedDocuments") && hasMethod(value, "embedQuery")),
  'a name such as "openai:text-embedding-3-small", a LangChain embedding model, or a function of texts',
);
const minutesError = "a number of minutes above 0, and at most a hundred years";
const minutes = z
  .number(minutesError)
  .positive(minutesError)
  .max((100 * YEAR_MS) / 60_000, minutesError);
const store = fields(
  {
    index: fields(
      { embed: embedder.optional(), dims: count.optional(), fields: texts.optional() },
      "{ embed, dims, fields }",
    ).optional(),
    ttl: fields({ minutes, refreshOnRead: flag.optional() }, "{ minutes, refreshOnRead }").optional(),
  } satisfies Fields<StoreOptions>,
  "{ index, ttl }",
);

export const ConfigShape = fields(
  {
    agents: list.optional(),
    tools: list.optional(),
    migrations: z.record(z.string(), migration, "an object of migrations by name").optional(),
    sampleData: callback.optional(),
    check: callback.optional(),
    webhooks: z.array(webhook, "a list").optional(),
    schedules: list.optional(),
    store: store.optional(),
    include: list.optional(),
  } satisfies Fields<Config>,
  "a config made by defineConfig",
);
