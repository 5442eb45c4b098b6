import { z } from "zod";
import { send } from "./requests.ts";
import type { Site } from "./rig.ts";

const Submitted = z.object({
  id: z.string(),
  contextId: z.string(),
  state: z.string(),
  waiting: z.object({ reason: z.string() }).nullable(),
});
const CHUNK = 100_000;

/** Stores so many tasks of each agent, by copying every row of one that has really run until it ended or waited. */
export async function fillHistory(site: Site, url: string, counts: Record<string, number>): Promise<void> {
  for (const [agent, count] of Object.entries(counts)) {
    const { id } = Submitted.parse(await send(`${url}/api/tasks`, { agent, text: "An earlier request" }));
    let task;
    do task = Submitted.parse(await send(`${url}/api/tasks/${id}`));
    while (task.state !== "completed" && (task.waiting?.reason ?? "queue") === "queue");
    await copyTask(site, task, count);
  }
  await site.db.query("vacuum analyze");
  await site.db.query("checkpoint");
}

async function copyTask({ db }: Site, task: z.infer<typeof Submitted>, count: number): Promise<void> {
  if (count === 0) return;
  const { rows: tables } = await db.query<{ name: string; columns: { name: string; type: string }[] }>(
    `select table_name as name, json_agg(json_build_object('name', column_name, 'type', data_type)) as columns
     from information_schema.columns
     where table_schema = 'taskfleet' and is_identity = 'NO' and is_generated = 'NEVER' group by table_name`,
  );
  for (const { name, columns } of tables) {
    const has = (wanted: string): boolean => columns.some((column) => column.name === wanted);
    if (!has("root_id") && !has("context_id")) continue;
    const [owner, value] = has("root_id") ? ["root_id", task.id] : ["context_id", task.contextId];
    for (let from = 1; from <= count; from += CHUNK) {
      await db.query(
        `insert into taskfleet.${name} (${columns.map((column) => `"${column.name}"`).join()})
         select ${columns.map(copyOf).join()} from taskfleet.${name}, generate_series($2::int, $3::int) n where ${owner} = $1`,
        [value, from, Math.min(count, from + CHUNK - 1)],
      );
    }
  }
}

/** The nth copy has its own ids, spread as real ones are, and is n tenths of a second older. */
function copyOf({ name, type }: { name: string; type: string }): string {
  // With the version and variant digits of a real UUID, which the API checks.
  const id = `overlay(overlay(md5("${name}"::text || n) placing '4' from 13) placing '8' from 17)::uuid`;
  if (type === "uuid") return id;
  if (name === "context_id") return `${id}::text`;
  return type.startsWith("timestamp") ? `"${name}" - n * interval '100 ms'` : `"${name}"`;
}
