import { z } from "zod";
import { send } from "./requests.ts";
import type { Site } from "./rig.ts";

const Submitted = z.object({ id: z.string(), contextId: z.string() });
const CHUNK = 100_000;

/** Stores many tasks, by copying every row of one that really finished and of one that really paused. */
export async function fillHistory(
  site: Site,
  url: string,
  counts: { finished: number; paused: number },
): Promise<void> {
  const run = async (agent: string) =>
    Submitted.parse(await send(`${url}/api/tasks`, { agent, text: "An earlier request", wait: true }));
  await copyTask(site, await run("echo"), counts.finished);
  if (counts.paused > 0) await copyTask(site, await run("asker"), counts.paused);
  await site.db.query("vacuum analyze");
  await site.db.query("checkpoint");
}

async function copyTask({ db }: Site, task: z.infer<typeof Submitted>, count: number): Promise<void> {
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
