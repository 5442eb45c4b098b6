import { randomUUID } from "node:crypto";
import { resolve } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { createClient } from "../../sdk/client/index.ts";
import { runCommand, spawnProcess } from "../support/processes.ts";
import { createServices, queryOnce, type Services } from "../support/services.ts";
import { joinedAnswer, officialClient, says, statesOf } from "../gateway/a2a-rig.ts";
import { collect } from "../gateway/rig.ts";

// Two gateways, a worker and a tool service, each a real process.

const config = resolve("tests/processes/shop.config.ts");
let services: Services;
let fleet: Awaited<ReturnType<typeof startProcesses>>;

async function startProcesses() {
  const start = (role: string, env = {}) => spawnProcess([role], { services, config, env });
  const [a, b, tools] = await Promise.all([start("gateway"), start("gateway"), start("tools")]);
  let worker: ReturnType<typeof start> | undefined;
  return {
    a: a.gatewayUrl!,
    b: b.gatewayUrl!,
    needWorker: () => (worker ??= start("worker", { TASKFLEET_TOOLS_URL: tools.toolsUrl })),
    kill: async () => Promise.all([a, b, tools, await worker].map(async (role) => role?.kill("SIGKILL"))),
  };
}

beforeAll(async () => {
  services = await createServices();
  await runCommand(["migrate"], { services, config });
  fleet = await startProcesses();
});
afterAll(async () => {
  await fleet.kill();
  await services.stop();
});

const clients = (agent: string) => Promise.all([officialClient(fleet.a, agent), officialClient(fleet.b, agent)]);
const onBoth = (agent: string) => fleet.needWorker().then(() => clients(agent));
const refunds = async (reason: string) =>
  (await queryOnce(services.databaseUrl, "select cents from refunds where reason = $1 order by 1", [reason])).map(
    ({ cents }) => cents,
  );

test("a stream and a blocking send that come before the worker both complete, with the same answer", async () => {
  const [a, b] = await clients("echo");
  const paced = { metadata: { chunks: 4, delayMs: 60 } };
  const stream = a.stream(says("ab", paced));
  const reply = b.send(says("ab", paced));
  await expect.poll(async () => (await createClient({ url: fleet.a }).list({ agent: "echo" })).items).toHaveLength(2);
  await fleet.needWorker();
  const [items, task] = await Promise.all([stream.ended, reply]);
  expect([joinedAnswer(items), joinedAnswer([{ task }])]).toEqual(["abababab", "abababab"]);
  expect(items.find(({ artifactUpdate }) => artifactUpdate).artifactUpdate.append).toBeUndefined();
});

test("the official client streams a task, answers its question, and decides its approval", async () => {
  const [a, b] = await onBoth("clerk");
  const asked = await a.stream(says("broken vase")).ended;
  expect(statesOf(asked)).toEqual(["SUBMITTED", "WORKING", "INPUT_REQUIRED"]);
  const taskId = asked[0].task.id;

  const { approvalId } = (await b.send(says("9000", { taskId }))).status.message.parts[1].data;
  await expect(a.send(says("approved", { taskId }))).rejects.toThrow("data part");
  expect(await refunds("broken vase")).toEqual([1]);

  const parts = [{ data: { approvalId, decision: "approve", arguments: { reason: "broken vase", cents: 6000 } } }];
  expect(joinedAnswer(await a.stream(says("", { taskId, parts })).ended)).toBe("Refunded 6000");
  expect(await refunds("broken vase")).toEqual([1, 6000]);
});

test("a cancel on B stops a parent and its running child, and ends every stream", async () => {
  const [a, b] = await onBoth("boss");
  const api = createClient({ url: fleet.a });
  const stream = a.stream(says("x", { metadata: { chunks: 1000, delayMs: 50 } }));
  await expect.poll(() => stream.seen[0]).toBeDefined();
  const { id } = stream.seen[0].task;
  const events = collect(api.stream(id));
  await expect.poll(async () => (await api.list({ parentId: id })).items).toMatchObject([{ state: "working" }]);

  expect((await b.cancel(id)).status.state).toBe("TASK_STATE_CANCELED");
  expect(statesOf(await stream.ended).at(-1)).toBe("CANCELED");
  expect((await events).at(-1)).toMatchObject({ type: "done", data: { state: "canceled" } });
  expect((await api.list({ parentId: id })).items).toMatchObject([{ state: "canceled" }]);
  expect(await collect(api.stream(id))).toEqual(await events);
});

test("two tasks of one context, sent through A and B at once, take turns", async () => {
  const [a, b] = await onBoth("memory");
  const contextId = randomUUID();
  const tasks = await Promise.all([a.send(says("one", { contextId })), b.send(says("two", { contextId }))]);
  expect(tasks.map((task) => joinedAnswer([{ task }]))).toBeOneOf([
    ["one after []", "two after [one]"],
    ["one after [two]", "two after []"],
  ]);
});

test("an emoji that is written in two halves arrives whole", async () => {
  const [a] = await onBoth("splitter");
  const items = await a.stream(says("go")).ended;
  const chunks = items.flatMap(({ artifactUpdate }) => artifactUpdate?.artifact.parts[0].text ?? []);
  expect(chunks.join("")).toBe("好🙂!");
  expect(chunks.filter((chunk) => !chunk.isWellFormed())).toEqual([]);
});

test("a task that asked on A is answered on B after every process is killed, and repeats no effect", async () => {
  const [a] = await onBoth("clerk");
  const { id: taskId } = await a.send(says("late parcel"));
  await fleet.kill();
  fleet = await startProcesses();
  const [, b] = await onBoth("clerk");
  const task = await b.send(says("300", { taskId }));
  expect([task.id, joinedAnswer([{ task }])]).toEqual([taskId, "Refunded 300"]);
  expect(await refunds("late parcel")).toEqual([1, 300]);
});
