import { afterAll, expect, test } from "vitest";
import type { Client, ContextQuery } from "../../sdk/client/index.ts";
import { createPool } from "../../shared/db/index.ts";
import { createLog } from "../../shared/log.ts";
import { listContexts } from "../../shared/tasks/index.ts";
import { startKeyedFleet } from "../security/keyed-fleet.ts";
import { runCommand } from "../support/processes.ts";

const fleet = await startKeyedFleet();
afterAll(() => fleet.stop());

async function allIds(client: Client, query: ContextQuery = {}): Promise<string[]> {
  const { items, nextCursor } = await client.contexts({ ...query, limit: 2 });
  return [...items.map(({ id }) => id), ...(nextCursor ? await allIds(client, { ...query, cursor: nextCursor }) : [])];
}

test("each caller gets their own, the latest first, in pages", async () => {
  const { tenant, client: server } = await fleet.addKey();
  const { sub, client: user } = await fleet.addPerson({ tenant });
  const sent = { "a b": "router", 二: "city", c: "router", d: "analyst", e: "city" };
  for (const [contextId, agent] of Object.entries(sent))
    await user.submit({ agent, contextId, text: "Hi", wait: true });
  const latest = await user.submit({ agent: "city", contextId: "a b", text: "Again" });
  await server.submit({ contextId: "theirs", text: "work", wait: true });

  expect(await allIds(user)).toEqual(["a b", "e", "d", "c", "二"]);
  expect(await allIds(user, { agent: "city" })).toEqual(["e", "二"]);
  expect((await user.contexts()).items[0]).toEqual({
    id: "a b",
    contextId: "a b",
    agent: "router",
    title: "Hi",
    userId: sub,
    createdAt: (await user.list()).items.at(-1)!.createdAt,
    updatedAt: latest.createdAt,
  });
  expect(await allIds(server)).toEqual(["theirs"]);
  expect(await allIds(server, { userId: sub })).toEqual(await allIds(user));
  const narrow = await fleet.addKey({ tenant, agents: ["city"] });
  expect(await allIds(narrow.client, { userId: sub })).toEqual(["e", "二"]);
  expect(await allIds(narrow.client, { agent: "router" })).toEqual([]);
  expect(await allIds((await fleet.addKey()).client, { userId: sub })).toEqual([]);
  await expect(user.contexts({ cursor: "nonsense" })).rejects.toMatchObject({ status: 400 });
});

test.for([
  ["lines", { text: "\n\n  Two\r\n\tlines " }, "Two lines"],
  ["a text that is stored apart", { text: "Twelve chars ".repeat(2_000) }, `${"Twelve chars ".repeat(6).trim()}…`],
  ["a script with no spaces", { text: "😀语".repeat(100) }, `${"😀语".repeat(39)}😀…`],
  ["what Postgres cannot store", { text: "a\0b\ud800" }, "a\uFFFDb\uFFFD"],
  ["only a file", { text: "", files: [{ name: "scan.pdf", bytes: "AAAA" }] }, "scan.pdf"],
  ["only data", { text: "", data: { cents: 1 } }, ""],
] as const)("makes a title of %s", async ([_name, request, title]) => {
  const { client } = await fleet.addKey();
  await client.submit({ ...request, files: "files" in request ? [...request.files] : undefined, agent: "idle" });
  expect((await client.contexts()).items).toMatchObject([{ title }]);
});

test("the command lists them, and shows who sent a task", async () => {
  const { token, client } = await fleet.addPerson({ name: "Ada" });
  const { id } = await client.submit({ contextId: "trip", text: "Plan my trip", wait: true });
  const run = (...args: string[]) => runCommand(args, { env: { TASKFLEET_URL: fleet.url, TASKFLEET_API_KEY: token } });
  const [listed, shown] = await Promise.all([run("contexts", "list"), run("tasks", "show", id)]);
  expect(listed.stdout).toMatch(/^trip .* router +Plan my trip$/m);
  expect(shown.stdout).toMatch(/^Sent by +Ada \(person\)$/m);
});

test("a page reads few rows, however many tasks and conversations are later or are another's", async () => {
  const { tenant, sub, client } = await fleet.addPerson();
  const { id, contextId } = await client.submit({ agent: "city", text: "Old", wait: true });
  // Half of the copies are in the one conversation "long", and the rest in one each. None is the user's.
  await fleet.query(
    `insert into taskfleet.tasks
     select copy.* from taskfleet.tasks t, generate_series(1, $2::integer) n, lateral (select md5(n::text) as id) id,
       jsonb_populate_record(t, jsonb_build_object('id', id.id, 'root_id', id.id, 'owner', null, 'sent_by', null,
         'metadata', '{}'::jsonb, 'context_id', case when n > $2 / 2 then 'long' else id.id end,
         'entry_agent', case when n = 1 then 'rare' else 'city' end, 'created_at', now() + n * interval '1 ms')) copy
     where t.id = $1`,
    [id, 6_000],
  );
  const db = createPool(fleet.settings.databaseUrl, createLog("silent"), 1);
  const fetched = async (): Promise<number> => {
    await db.query("select pg_stat_force_next_flush()");
    const counts = "select (seq_tup_read + idx_tup_fetch)::integer as rows from pg_stat_user_tables";
    return (await db.query(`${counts} where relname = 'contexts'`)).rows[0].rows;
  };
  try {
    for (const [filter, first] of [
      [{ person: null, agents: null }, "long"],
      [{ person: null, agents: ["rare"] }, "c4ca4238a0b923820dcc509a6f75849b"],
      [{ person: sub, owner: sub, agents: ["city", "router"] }, contextId],
    ] as const) {
      const before = await fetched();
      const agents = filter.agents && [...filter.agents];
      const { items } = await listContexts(db, { tenant, ...filter, agents }, { limit: 20 });
      expect(items[0]?.id).toBe(first);
      expect((await fetched()) - before).toBeLessThan(200);
    }
  } finally {
    await db.end();
  }
});
