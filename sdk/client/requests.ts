import { z } from "zod";
import { ApprovalState, FileContent, Metadata, TaskState } from "./schemas.ts";
import { DeliveryState, Webhook } from "./webhooks.ts";

/** A name that the caller chooses and that Postgres can index. */
export const Identifier = z
  .string()
  .min(1)
  .max(256)
  .refine((name) => !/[\p{Cc}\p{Cs}]/u.test(name), "Must not hold control characters or broken Unicode");

/** A time with its offset from UTC, with or without seconds. */
export const Instant = z.union(
  [z.iso.datetime({ offset: true }), z.iso.datetime({ offset: true, precision: -1 })],
  'Expected a time with its offset, such as "2030-01-31T08:00:00+01:00"',
);

// In a query, an offset's "+" that was not escaped arrives as a space.
const MOMENT = /^([12]\d{3}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?) ?(Z|[-+ ]\d\d:?\d\d)?)?$/i;

function partsOf(moment: string): { day: string; time: string | undefined; offset: string | undefined } {
  const [, day = "", time, offset] = MOMENT.exec(moment.trim()) ?? [];
  return {
    day,
    time,
    offset: offset
      ?.toUpperCase()
      .replace(" ", "+")
      .replace(/(\d\d):?(\d\d)/, "$1:$2"),
  };
}

/** A day or a time as people type one, with or without an offset. */
export const Moment = z.string().refine((moment) => {
  const { day, time = "00:00", offset = "Z" } = partsOf(moment);
  return Instant.safeParse(`${day}T${time}${offset}`).success;
}, 'Expected a day or a time, such as "2030-01-31" or "2030-01-31T08:00:00+01:00"');

/** A `Moment` in UTC. With no offset it is by the clocks of `timeZone`, and a bare day stands for its start or its end. */
export function instantOf(moment: string, timeZone: string, edge: "start" | "end"): string {
  const { day, time, offset } = partsOf(moment);
  const written = Date.parse(`${day}T${time ?? (edge === "start" ? "00:00" : "24:00")}${offset ?? "Z"}`);
  if (offset) return new Date(written).toISOString();
  const clock = new Intl.DateTimeFormat("sv-SE", { timeZone, dateStyle: "short", timeStyle: "medium" });
  // The day before 1000-01-01 is written with three digits for its year.
  const aheadAt = (ms: number): number =>
    Date.parse(`${clock.format(ms).replace(" ", "T").padStart(19, "0")}Z`) - Math.floor(ms / 1000) * 1000;
  // The clocks may change between the two readings. Of a time that they skip or repeat, this takes the later.
  const choices = [-DAY_MS, DAY_MS].map((shift) => written - aheadAt(written + shift));
  const exact = choices.filter((ms) => ms + aheadAt(ms) === written);
  return new Date(Math.max(...(exact.length > 0 ? exact : choices))).toISOString();
}

const content = {
  text: z.string().meta({ example: "Hello" }),
  data: z.unknown().optional(),
  files: z.array(FileContent).optional(),
};

const wait = z.boolean().optional().meta({ description: "Reply only once the task ends or asks." });

export const NewTask = z
  .strictObject({
    ...content,
    text: content.text.default("").meta({ description: "May be left out beside `data` or `files`." }),
    agent: Identifier.optional().meta({ description: "Default: the fleet's first agent." }),
    contextId: Identifier.optional().meta({ description: "The conversation. Default: a new one." }),
    metadata: Metadata.optional().meta({ description: "Reaches agents and tools unchanged." }),
    webhook: Webhook.optional(),
    fromCheckpoint: Identifier.optional().meta({ description: "Branches a new conversation from this checkpoint." }),
    startAt: Instant.optional().meta({ description: "The task starts no sooner. A past time starts it at once." }),
    wait,
  })
  .meta({ id: "NewTask", example: { text: "Hello", wait: true } });
export type NewTask = z.infer<typeof NewTask>;
/** A request that needs no text. */
export type NewDataTask = Partial<NewTask> & { data: unknown };

export const Answer = z
  .strictObject({
    ...content,
    questionId: z
      .uuid()
      .optional()
      .meta({ description: "Of a question or a confirmation. Default: the one that the task shows." }),
    text: content.text.default("").meta({ description: "May be left out beside `data` or `files`." }),
    wait,
  })
  .meta({ id: "Answer", example: { text: "Paris", wait: true } });
export type Answer = z.input<typeof Answer>;

const DAY_MS = 24 * 60 * 60_000;

export const NewSignal = z
  .strictObject({
    name: Identifier,
    data: z.unknown().optional(),
    taskId: z.uuid().optional().meta({ description: "Only this task may take it. A root's id stands for its tree." }),
    ttlMs: z
      .number()
      .min(0)
      .max(365 * DAY_MS)
      .default(DAY_MS)
      .meta({ description: "How long it lasts while no wait takes it." }),
  })
  .meta({ id: "NewSignal", example: { name: "payment/INV-7", data: { cents: 4000 } } });
export type NewSignal = z.input<typeof NewSignal>;

export const PageQuery = z.object({
  limit: z.coerce.number().int().min(1).max(200).default(50),
  cursor: z.string().optional().meta({ description: "The `nextCursor` of the page before." }),
});
export type PageQuery = Partial<z.infer<typeof PageQuery>>;

const taskFilters = {
  agent: Identifier.optional(),
  state: z
    .enum([...TaskState.options, "open"])
    .optional()
    .meta({ description: "`open` finds every task that has not ended." }),
  contextId: Identifier.optional(),
  parentId: z
    .union([z.uuid(), z.literal("none")], 'Expected a task id or "none"')
    .optional()
    .meta({ description: "`none` leaves out delegated tasks." }),
  since: Moment.optional().meta({ description: "Created then or later. With no offset, in the fleet's time zone." }),
  until: Moment.optional().meta({ description: "Created before that time, or by the end of that day." }),
  errorCode: Identifier.optional(),
  q: Identifier.regex(/\S/, "Must not be blank")
    .optional()
    .meta({ description: "Text that its request, answer, data or error holds, in any case." }),
};

export const TaskQuery = PageQuery.extend(taskFilters);
export type TaskQuery = PageQuery & TaskFilters;

export const BulkRequest = z
  .strictObject({
    ...taskFilters,
    metadata: z.record(z.string(), z.union([z.string(), z.number(), z.boolean()])).optional(),
    dryRun: z.boolean().optional().meta({ description: "Only count." }),
  })
  .meta({ id: "BulkRequest", example: { agent: "dunning", since: "2030-01-31", dryRun: true } });
export type BulkRequest = z.infer<typeof BulkRequest>;
export type TaskFilters = Omit<BulkRequest, "dryRun">;

export const BulkResult = z
  .object({ count: z.int().meta({ description: "The tasks that this request acted on, or with `dryRun` would." }) })
  .meta({ id: "BulkResult" });
export type BulkResult = z.infer<typeof BulkResult>;

// A misspelt filter is refused. Ignored, it would list the approvals of other tasks to a script that decides them.
export const ApprovalQuery = PageQuery.extend({
  taskId: z.uuid().optional().meta({ description: "A root's id finds its descendants' approvals too." }),
  state: ApprovalState.optional(),
  confirmations: z
    .stringbool()
    .optional()
    .meta({ description: "Whether to list pending confirmations. Default: only with `taskId`, or for a user." }),
  mayDecide: z
    .stringbool()
    .optional()
    .meta({ description: "`true`: only those that are pending, and that the caller may decide." }),
}).strict();
export type ApprovalQuery = Partial<z.infer<typeof ApprovalQuery>>;

export const DeliveryQuery = PageQuery.extend({
  taskId: z.uuid().optional(),
  state: DeliveryState.optional(),
}).strict();
export type DeliveryQuery = Partial<z.infer<typeof DeliveryQuery>>;

export interface Page<Item> {
  items: Item[];
  /** Null on the last page. */
  nextCursor: string | null;
}

export function pageOf<Item>(item: z.ZodType<Item>): z.ZodType<Page<Item>> {
  return z.object({ items: z.array(item), nextCursor: z.string().nullable() });
}
