import { z } from "zod";
import { PageQuery } from "./requests.ts";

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
