import { z } from "zod";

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
