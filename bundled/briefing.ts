import { z } from "zod";

/** The `data` that goes with each part of a request, since a delegated task starts with no history. */
export const Briefing = z.object({
  /** What the user has said, oldest first. The last is the whole request. */
  conversation: z.array(z.string()),
  /** The answers to the earlier parts that this one builds on. */
  findings: z.array(z.object({ agent: z.string(), text: z.string() })),
});
export type Briefing = z.infer<typeof Briefing>;
