import { z } from "zod";
import { Identifier, PageQuery } from "./requests.ts";
import { Metadata } from "./schemas.ts";

const NAME_RULE = "1 to 128 letters, digits, spaces or . : @ - _, led by a letter or digit";

/** It is part of a URL's path, and a value that tasks are filtered by. */
export const ScheduleName = z.string(NAME_RULE).regex(/^[\p{L}\p{N}][\p{L}\p{M}\p{N} .:@_-]{0,127}$/u, NAME_RULE);

export const Overlap = z.enum(["skip", "allow"], '"skip" or "allow"');

export const NewSchedule = z
  .strictObject({
    name: ScheduleName,
    cron: z.string().meta({ description: "Five fields, six with seconds first, or a word such as `@daily`." }),
    timezone: z.string().optional().meta({ description: "Default: the fleet's." }),
    agent: Identifier,
    text: z.string().optional().meta({ description: "It may be left out if there is `data`." }),
    data: z.unknown().optional(),
    metadata: Metadata.optional().meta({ description: "Each task has this, and `schedule` and `timezone`." }),
    overlap: Overlap.optional().meta({ description: "`skip`, the default, makes no task while the last is open." }),
  })
  .meta({
    id: "NewSchedule",
    example: { name: "weekdays", cron: "0 8 * * 1-5", timezone: "Europe/Berlin", agent: "echo", text: "Hello" },
  });
export type NewSchedule = z.infer<typeof NewSchedule>;

export const ScheduleQuery = PageQuery.extend({ agent: Identifier.optional() }).strict();
export type ScheduleQuery = Partial<z.infer<typeof ScheduleQuery>>;

export const SkipReason = z.enum(["overlap", "no-agent"]);
export type SkipReason = z.infer<typeof SkipReason>;

export const Schedule = z
  .object({
    name: z.string(),
    cron: z.string(),
    timezone: z.string(),
    agent: z.string(),
    text: z.string(),
    data: z.unknown().optional(),
    metadata: Metadata,
    overlap: Overlap,
    source: z.enum(["config", "api"]).meta({ description: "One of the config cannot be replaced or deleted." }),
    paused: z.boolean(),
    nextAt: z.iso.datetime().nullable().meta({ description: "The next tick. Null while it is paused." }),
    lastTask: z.object({ id: z.uuid(), at: z.iso.datetime() }).nullable(),
    skips: z.int().meta({ description: "How many ticks have made no task." }),
    lastSkip: z.object({ at: z.iso.datetime(), reason: SkipReason }).nullable(),
    createdAt: z.iso.datetime(),
  })
  .meta({ id: "Schedule" });
export type Schedule = z.infer<typeof Schedule>;
