import { z } from "zod";
import { Identifier, PageQuery } from "./requests.ts";
import type { Metadata } from "./schemas.ts";

export const Preferences = z.record(z.string(), z.string());
export type Preferences = z.infer<typeof Preferences>;

export const Profile = z.object({ userId: z.string(), preferences: Preferences }).meta({ id: "Profile" });
export type Profile = z.infer<typeof Profile>;

export const StoreItem = z
  .object({
    namespace: z.array(z.string()),
    key: z.string(),
    value: z.unknown().meta({ description: "Any bytes in it are in base64." }),
    createdAt: z.iso.datetime(),
    updatedAt: z.iso.datetime(),
  })
  .meta({ id: "StoreItem" });
export type StoreItem = z.infer<typeof StoreItem>;

export const Checkpoint = z
  .object({
    id: z.string().meta({ description: "What `fromCheckpoint` takes." }),
    parentId: z.string().nullable(),
    taskId: z.uuid(),
    agent: z.string(),
    next: z.array(z.string()).meta({ description: "The nodes that were due to run. Empty at the graph's end." }),
    values: z.record(z.string(), z.unknown()).optional().meta({ description: "The graph's state, if asked for." }),
    createdAt: z.iso.datetime(),
  })
  .meta({ id: "Checkpoint" });
export type Checkpoint = z.infer<typeof Checkpoint>;

export const HistoryQuery = PageQuery.extend({
  values: z.stringbool().default(false).meta({ description: "Include each checkpoint's state." }),
});
export type HistoryQuery = Partial<z.infer<typeof HistoryQuery>>;

export const ContextSummary = z
  .object({
    id: z.string(),
    contextId: z.string().meta({ description: "The same as `id`, under the name that a task has for it." }),
    agent: z.string().meta({ description: "The one that its first request was sent to." }),
    title: z.string().meta({ description: "The first words of that request, or else the name of its first file." }),
    userId: z.string().nullable().meta({ description: "The user to whom it belongs, if a user began it." }),
    createdAt: z.iso.datetime(),
    updatedAt: z.iso.datetime().meta({ description: "When its latest task was sent." }),
  })
  .meta({ id: "Context" });
export type ContextSummary = z.infer<typeof ContextSummary>;

export const ContextQuery = PageQuery.extend({
  agent: Identifier.optional(),
  userId: Identifier.optional().meta({ description: "Those that this person began, in place of the caller's own." }),
}).strict();
export type ContextQuery = Partial<z.infer<typeof ContextQuery>>;

const UserId = z.union([z.string().regex(/^[^\p{Cc}\p{Cs}]{1,256}$/u), z.int().transform(String)]);

/** Whose profile a task uses. The number 7 and the text "7" are one user. */
export function userIdOf(metadata: Metadata): string | undefined {
  return UserId.safeParse(metadata.userId).data;
}
