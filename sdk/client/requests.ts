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
    questionId: z.uuid().optional().meta({ description: "Default: the oldest open question." }),
    wait,
  })
  .meta({ id: "Answer", example: { text: "Paris", wait: true } });
export type Answer = z.infer<typeof Answer>;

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

export const TaskQuery = PageQuery.extend({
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
});
export type TaskQuery = Partial<z.infer<typeof TaskQuery>> & { metadata?: Record<string, string | number | boolean> };

// A misspelt filter is refused. Ignored, it would list the approvals of other tasks to a script that decides them.
export const ApprovalQuery = PageQuery.extend({
  taskId: z.uuid().optional().meta({ description: "A root's id finds its descendants' approvals too." }),
  state: ApprovalState.optional(),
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
