import { fileURLToPath } from "node:url";
import { afterAll, expect, it } from "vitest";
import { startTcpProxy } from "../../../apps/drill/tcp-proxy.ts";
import { freePort } from "../../../apps/launcher/services/ports.ts";
import { createClient } from "../../../sdk/client/index.ts";
import { ended } from "../../support/notes.ts";
import { runCommand, spawnProcess } from "../../support/processes.ts";
import { createServices, queryOnce } from "../../support/services.ts";
import { closeGate, createCompany, endsWrite, GATE_ANNOUNCEMENTS, onlyOnce } from "./company.ts";

// The gateway and the worker have no BILLING_URL. The worker reaches whichever tool service `targets` names.

const [services, company] = await Promise.all([createServices(), createCompany()]);
const targets = [await freePort()];
const balancer = await startTcpProxy(targets);
const config = fileURLToPath(new URL("billing.config.ts", import.meta.url));
const options = (env = {}) => ({ services, config, env: { TASKFLEET_LEASE_MS: "3000", ...env } });
const started: Awaited<ReturnType<typeof spawnProcess>>[] = [];
async function start(role: string, env?: object) {
  const process = await spawnProcess([role], options(env));
  started.push(process);
  return process;
}
const startTools = () => start("tools", { BILLING_URL: company.url });

await runCommand(["migrate"], options());
await queryOnce(services.databaseUrl, GATE_ANNOUNCEMENTS);
const [gateway, firstTools] = await Promise.all([
  start("gateway"),
  startTools(),
  start("worker", { TASKFLEET_TOOLS_URL: `http://127.0.0.1:${balancer.port}/mcp` }),
]);
const client = createClient({ url: gateway.gatewayUrl! });
let tools = firstTools;
function use(next: typeof tools) {
  tools = next;
  targets[0] = Number(new URL(next.toolsUrl!).port);
}
use(tools);
afterAll(async () => {
  await Promise.all(started.map((role) => role.kill("SIGKILL")));
  balancer.close();
  company.proxy.close();
  await services.stop();
});

const ledger = ({ id }: { id: string }) =>
  queryOnce(services.databaseUrl, "select outcome->>'status' as status from taskfleet.effects where root_id = $1", [
    id,
  ]);

async function frozenAtGate(url: string) {
  const gate = await closeGate(url);
  const task = await client.submit({ text: "Chase" });
  await expect.poll(gate.waiting).toBe(1);
  tools.signal("SIGSTOP");
  await gate.open();
  return task;
}

/** Each submits a task, and freezes the tool service at one point of its write. */
const freeze = {
  "in its tool": () => frozenAtGate(company.directUrl),
  async "before its commit"() {
    const task = await frozenAtGate(services.databaseUrl);
    await expect.poll(() => ledger(task)).toEqual([{ status: null }]);
    return task;
  },
  async "after its commit"() {
    const lost = (company.proxy.silenceAt = onlyOnce(endsWrite, () => tools.signal("SIGSTOP")));
    const task = await client.submit({ text: "Chase" });
    await expect.poll(() => lost.happened).toBe(true);
    return task;
  },
};
const points = Object.keys(freeze) as (keyof typeof freeze)[];

async function expectOneFee(task: { id: string }, writer: { pid: number }) {
  expect((await ended(client, task.id)).state).toBe("completed");
  expect([await company.fees(task), await ledger(task)]).toEqual([[String(writer.pid)], [{ status: "ok" }]]);
  expect((await client.approvals({ taskId: task.id })).items).toEqual([]);
}

it.each(points)("writes once when the tool service is killed %s", async (point) => {
  const [first, second] = [tools, await startTools()];
  const task = await freeze[point]();
  use(second);
  await first.kill("SIGKILL");
  await expectOneFee(task, point === "after its commit" ? first : second);
});

it("commits nothing for a task that was canceled while the tool service was frozen before its commit", async () => {
  const task = await freeze["before its commit"]();
  await client.cancel(task.id);
  // The freeze is long enough to be noticed, and as a rule too short for Postgres to end the transaction.
  const lately = `select from pg_stat_activity where datname = current_database() and state = 'idle in transaction'
    and state_change > now() - interval '300 ms'`;
  await expect.poll(() => company.query(lately)).toEqual([]);
  tools.signal("SIGCONT");
  await expect.poll(() => ledger(task)).toEqual([]);
  expect(await company.fees(task)).toEqual([]);
});

it("writes once when another tool service takes over from one that is frozen before its commit, and that wakes", async () => {
  const [first, second] = [tools, await startTools()];
  const task = await freeze["before its commit"]();
  use(second);
  balancer.refuse(true);
  balancer.refuse(false);
  await expectOneFee(task, second);
  first.signal("SIGCONT");
  // A drain waits for the calls in flight.
  await first.kill("SIGTERM");
  await expectOneFee(task, second);
});
