import type { Client, Task } from "../../../sdk/client/index.ts";

/** Such a task is said to wait in its queue, which would send an operator to add workers. */
export async function isHeldByPause(client: Client, { agent, waiting }: Task): Promise<boolean> {
  if (waiting?.reason !== "queue") return false;
  return (await client.agents()).some(({ name, paused }) => name === agent && paused);
}
