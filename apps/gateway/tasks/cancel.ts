import type { StoredTask } from "../../../shared/tasks/reads.ts";
import { Refusal } from "../../../shared/tasks/refusal.ts";
import { cancelTask } from "../../../shared/tasks/requests.ts";
import type { Services } from "../services.ts";
import { findTask } from "./find.ts";

/** Canceling twice is no error, so that a caller whose reply was lost can simply ask again. */
export async function cancel(services: Services, task: StoredTask): Promise<StoredTask> {
  await cancelTask(services.store, task).catch((error: unknown) => {
    if (!(error instanceof Refusal && error.code === "task_ended")) throw error;
  });
  const ended = await findTask(services, task, task.id);
  if (ended.state === "canceled") return ended;
  throw new Refusal("task_ended", `Task ${task.id} has already ended: it is ${ended.state}`);
}
