import { z } from "zod";
import { Identifier, Moment } from "./requests.ts";

export const MetricsWindow = z.enum(["15m", "1h", "24h", "7d"]);
export type MetricsWindow = z.infer<typeof MetricsWindow>;

export const MetricsQuery = z.object({ window: MetricsWindow.default("1h") });
export type MetricsQuery = z.input<typeof MetricsQuery>;

export const Percentiles = z
  .object({ p50: z.number(), p95: z.number(), p99: z.number() })
  .meta({ id: "Percentiles", description: "In milliseconds, to within 5%." });
export type Percentiles = z.infer<typeof Percentiles>;

const figures = {
  completed: z.int(),
  failed: z.int(),
  canceled: z.int(),
  rejected: z.int(),
  throughput: z.number().meta({ description: "Tasks that ended, for each second." }),
  latencyMs: Percentiles.nullable().meta({
    description: "To completion, from the request or from a person's last reply. Null if no task completed.",
  }),
  firstTokenMs: Percentiles.nullable().meta({ description: "From the same moment to the answer's first text." }),
  costUsd: z.number().default(0).meta({ description: "Of the model calls whose cost is known, in US dollars." }),
  unpricedCalls: z.int().default(0).meta({ description: "Model calls whose cost is unknown." }),
  backlog: z.int().meta({ description: "Tasks that are due and that no worker has. In a point: the highest seen." }),
  oldestWaitMs: z.int().meta({ description: "Of the backlog; 0 if there is none. In a point: the highest seen." }),
};

export const MetricsPoint = z.object({ at: z.iso.datetime(), ...figures }).meta({ id: "MetricsPoint" });
export type MetricsPoint = z.infer<typeof MetricsPoint>;

export const Figures = z.object({
  ...figures,
  running: z.int(),
  workers: z.int().meta({ description: "Live ones. Without the scope `deployment`, 1 stands for any number." }),
  series: z.array(MetricsPoint).meta({ description: "One point for each step, oldest first. The last is unfinished." }),
});
export type Figures = z.infer<typeof Figures>;

export const Metrics = z
  .object({
    window: MetricsWindow,
    stepSeconds: z.int(),
    from: z.iso.datetime(),
    to: z.iso.datetime(),
    total: Figures.meta({ description: "Over all agents. A delegated task counts as a task." }),
    agents: z.array(Figures.extend({ agent: z.string() })),
  })
  .meta({
    id: "Metrics",
    description: "`backlog`, `oldestWaitMs`, `running` and `workers` are of this moment; the rest cover the window.",
  });
export type Metrics = z.infer<typeof Metrics>;

export const UsageKey = z.enum(["day", "tenant", "agent", "model"]);
export type UsageKey = z.infer<typeof UsageKey>;

export const MAX_USAGE_ITEMS = 10_000;

const UsageKeys = z.union([z.string(), z.array(z.string())]).transform((given, context) => {
  const keys = new Set<UsageKey>();
  for (const word of [given]
    .flat()
    .join()
    .match(/[^\s,]+/g) ?? []) {
    const { data: key } = UsageKey.safeParse(word.toLowerCase());
    if (key) keys.add(key);
    else context.addIssue(`There is no key ${JSON.stringify(word)}: use ${UsageKey.options.join(", ")}`);
  }
  return [...keys];
});

export const UsageQuery = z.strictObject({
  by: UsageKeys.prefault("day").meta({ description: "Any of `day`, `tenant`, `agent` and `model`, with commas." }),
  since: Moment.optional().meta({ description: "With no offset, in the fleet's time zone. Default: 30 days." }),
  until: Moment.optional().meta({ description: "Before that time, or by the end of that day." }),
  tenant: Identifier.optional().meta({ description: "Another than the caller's takes the scope `deployment`." }),
  agent: Identifier.optional(),
  model: Identifier.optional(),
});
export type UsageQuery = z.input<typeof UsageQuery>;

export const UsageFigures = z.object({
  tasks: z.int().meta({ description: "Each counts once in a group, at the time when it first came into it." }),
  modelCalls: z.int(),
  inputTokens: z.number(),
  outputTokens: z.number(),
  cachedTokens: z.number(),
  costUsd: z.number().nullable().meta({ description: "In US dollars. Null if the cost of any call is unknown." }),
  knownCostUsd: z.number().meta({ description: "Of the calls whose cost is known." }),
  unpricedCalls: z.int().meta({ description: "The calls whose cost is unknown." }),
});
export type UsageFigures = z.infer<typeof UsageFigures>;

export const UsageItem = z
  .object({
    day: z.iso.date().optional(),
    tenant: z.string().optional(),
    agent: z.string().optional(),
    model: z.string().nullable().optional().meta({ description: "Null for the tasks that called none." }),
    ...UsageFigures.shape,
  })
  .meta({ id: "UsageItem", description: "It has the keys that were asked for." });
export type UsageItem = z.infer<typeof UsageItem>;

export const UsageReport = z
  .object({
    items: z.array(UsageItem),
    total: UsageFigures.meta({ description: "A task that is in several items counts once here." }),
    since: z.iso.datetime(),
    until: z.iso.datetime().nullable(),
    timeZone: z.string(),
  })
  .meta({ id: "UsageReport" });
export type UsageReport = z.infer<typeof UsageReport>;
