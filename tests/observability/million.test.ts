import { test } from "vitest";
import { writeFileSync } from "node:fs";
import { migrate } from "../../shared/db/migrate.ts";
import { createPool } from "../../shared/db/postgres.ts";
import { readMetrics } from "../../shared/measurements/read-metrics.ts";
import { createLog } from "../../shared/telemetry/log.ts";
import { createServices, queryOnce } from "../support/services.ts";
test("million", async () => {
  const s = await createServices();
  const q = (t) => queryOnce(s.databaseUrl, t);
  try {
    await migrate(s.databaseUrl, { agents: [], tools: [], migrations: [], sampleData: [], webhooks: [] }, {});
    for (const { n } of await q(
      "select indexname n from pg_indexes where tablename='tasks' and indexname not in ('tasks_pkey','tasks_dispatched')",
    ))
      await q(`drop index taskfleet.${n}`);
    for (const { n } of await q(
      "select column_name n from information_schema.columns where table_name='tasks' and is_nullable='NO' and column_name<>'id'",
    ))
      await q(`alter table taskfleet.tasks alter ${n} drop not null`);
    await q(
      `insert into taskfleet.tasks (id,tenant,agent,job_id,due_at) select lpad(to_hex(i),32,'0')::uuid,'default','a'||i%10, case when i>1000000 then 'j' end, case when i>1000000 then now() end from generate_series(1,1001000) i; analyze taskfleet.tasks`,
    );
    const db = createPool(s.databaseUrl, createLog("silent"), 4);
    const out = [];
    const spy = {
      query: async (t, v) => {
        out.push(
          (await db.query("explain (analyze,buffers,costs off,timing off) " + t, v)).rows
            .map((r) => r["QUERY PLAN"])
            .filter((l) => /Scan|Buffers/.test(l))
            .join("\n"),
        );
        return db.query(t, v);
      },
    };
    const m = await readMetrics({ db: spy, registry: { agents: async () => [{ name: "a1" }] } }, "default", "1h");
    writeFileSync("/tmp/observe-million.txt", out.join("\n--\n") + "\nbacklog " + m.total.backlog);
    await db.end();
  } finally {
    await s.stop();
  }
}, 400000);
