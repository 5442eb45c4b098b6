import type { Client, Task } from "../../../sdk/client/index.ts";
import type { WaitReason } from "../../../sdk/client/schemas.ts";

export type Reason = WaitReason | "paused";

/** A paused agent's task is said to wait in its queue, which would send an operator to add workers. */
export async function waitReasonOf(client: Client, { agent, waiting }: Task): Promise<Reason | undefined> {
  if (waiting?.reason !== "queue") return waiting?.reason;
  return (await client.agents()).some(({ name, paused }) => name === agent && paused) ? "paused" : "queue";
}
