import { randomBytes, randomUUID } from "node:crypto";
import { request as post, type IncomingMessage } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import type { Client, NewTask } from "../../sdk/client/index.ts";
import type { Backend } from "../../shared/backend.ts";
import { claimTask, submitTask, writeRun } from "../../shared/tasks/index.ts";
// oxlint-disable-next-line taskfleet/fronts -- no command adds more children than `ctx.delegate` allows
import { addWait } from "../../shared/tasks/model/waits.ts";
import { fillHistory } from "../speed/history.ts";
import type { Site } from "../speed/rig.ts";

export interface Fleet {
  site: Site;
  url: string;
  client: Client;
  /** The benchmark's own way to the store, whose work is not counted. */
  backend: Backend;
}

export interface Workload {
  /** The usual size. */
  size: number;
  unit: string;
  /** How often the usual size is run in one measurement, so that it takes long enough to time. */
  repeats: number;
  /** Stores what the work needs, and gives the work. Only that is measured. */
  prepare(fleet: Fleet, size: number): Promise<() => Promise<unknown>> | (() => Promise<unknown>);
}

export const noise = (length: number): string => randomBytes(length).toString("base64").slice(0, length);

export async function complete(client: Client, request: NewTask): Promise<void> {
  const { state, error } = await client.submit({ ...request, wait: true });
  if (state !== "completed") throw new Error(`A task of ${request.agent} ended as ${state}: ${error?.message}`);
}

/** Posts a ready-made request, and parses nothing of the reply, since the sender shares the cores with the fleet. */
export async function completeRaw(url: string, apiKey: string, body: Buffer): Promise<void> {
  const request = post(`${url}/api/tasks`, { method: "POST", headers: { authorization: `Bearer ${apiKey}` } }).end(
    body,
  );
  const reply = await new Promise<IncomingMessage>((resolve, reject) =>
    request.on("response", resolve).on("error", reject),
  );
  let start = "";
  for await (const chunk of reply) start ||= String(chunk);
  if (!start.includes('"state":"completed"')) throw new Error(`A task did not complete: ${start.slice(0, 500)}`);
}

const conversation = (agent: string): Workload => ({
  size: 20,
  unit: "turns of 1 kB",
  repeats: 10,
  prepare:
    ({ client }, turns) =>
    async () => {
      const contextId = randomUUID();
      for (let turn = 0; turn < turns; turn++) await complete(client, { agent, contextId, text: noise(500) });
    },
});

const toolLoop = (agent: string): Workload => ({
  size: 10,
  unit: "steps of 2 kB",
  repeats: 10,
  prepare:
    ({ client }, steps) =>
    () =>
      complete(client, { agent, text: `steps ${steps}` }),
});

export const workloads: Record<string, Workload> = {
  tree: {
    size: 40,
    unit: "streaming leaves",
    repeats: 10,
    prepare:
      ({ client }, leaves) =>
      () =>
        complete(client, { agent: "branch", text: `4 ${leaves / 4}` }),
  },
  "wide-tree": {
    size: 1_000,
    unit: "children",
    repeats: 1,
    prepare: (fleet, width) => () => runWideTree(fleet, width),
  },
  map: {
    size: 1_000,
    unit: "children that sleep and wake",
    repeats: 1,
    prepare:
      ({ client }, items) =>
      () =>
        complete(client, { agent: "mapper", text: String(items) }),
  },
  "conversation-function": conversation("function"),
  "conversation-instructed": conversation("instructed"),
  "conversation-graph": conversation("graph"),
  "loop-instructed": toolLoop("instructed"),
  "loop-graph": toolLoop("graph"),
  "list-of-files": {
    size: 20,
    unit: "tasks with a 3 MB file",
    repeats: 200,
    async prepare({ client }, limit) {
      const metadata = { batch: randomUUID() };
      const files = [{ bytes: noise(4_000_000) }];
      const contextId = randomUUID();
      for (let count = 0; count < limit; count++)
        await complete(client, { agent: "echo", text: "see", files, metadata, contextId });
      return async () => {
        if ((await client.list({ metadata, limit })).items.length !== limit) throw new Error("The page is short");
      };
    },
  },
  "list-filters": { size: 30_000, unit: "stored tasks", repeats: 20, prepare: prepareFilters },
};

/** `ctx.delegate` allows 100 children, so the benchmark plays their parent itself. Workers run the children. */
async function runWideTree({ backend: { store, db } }: Fleet, width: number): Promise<void> {
  const agent = "benchmark";
  const { task } = await submitTask(store, { tenant: "default", agent, input: { text: "go" }, metadata: {} });
  const versions = [{ agent, version: "1", build: "1", attempts: 1, deadlineMs: 600_000 }];
  await claimTask(store, task, {
    workerId: randomUUID(),
    jobId: "",
    versions,
    leaseMs: 600_000,
    admitSuspect: () => true,
  });
  await store.change(task, (tree) => {
    for (let place = 0; place < width; place++) {
      const call = { key: String(place), fingerprint: "" };
      addWait(tree, tree.root, { ...call, kind: "child", request: { agent: "echo" }, input: { text: "go" } });
    }
  });
  const open = "select from taskfleet.tasks where root_id = $1 and parent_id is not null and phase <> 'ended' limit 1";
  while ((await db.query(open, [task.id])).rowCount) await sleep(200);
  await writeRun(store, task, 1, { events: [], usage: null, rows: [] }, { type: "end", state: "completed", text: "" });
  const { rowCount } = await db.query("select from taskfleet.tasks where parent_id = $1 and state = 'completed'", [
    task.id,
  ]);
  if (rowCount !== width) throw new Error(`Only ${rowCount} of ${width} children completed`);
}

/** Each filter finds one task, which is older than all the others. */
async function prepareFilters({ site, url, client }: Fleet, stored: number): Promise<() => Promise<unknown>> {
  await complete(client, { agent: "leaf", text: "go", metadata: { order: stored } });
  await site.db.query("update taskfleet.tasks set created_at = '2020-01-01' where agent = 'leaf'");
  const { rows } = await site.db.query<{ count: number }>("select count(*)::integer from taskfleet.tasks");
  await fillHistory(site, url, { echo: stored - Number(rows[0]?.count) });
  const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "ListTasks", params: {} });
  const headers = { "content-type": "application/json", "a2a-version": "1.0" };
  return async () => {
    const pages = [await client.list({ agent: "leaf", limit: 1 }), await client.list({ metadata: { order: stored } })];
    const listed = await (await fetch(`${url}/a2a/echo`, { method: "POST", headers, body })).text();
    if (pages.some(({ items }) => items.length !== 1) || !listed.includes("totalSize"))
      throw new Error("A list is wrong");
  };
}
