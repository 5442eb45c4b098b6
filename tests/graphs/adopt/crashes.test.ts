import { fileURLToPath } from "node:url";
import { afterAll, beforeAll, expect, it } from "vitest";
import { freePort } from "../../../apps/launcher/services/ports.ts";
import { createClient, type Client } from "../../../sdk/client/index.ts";
import { ended, pendingApprovals } from "../../support/notes.ts";
import { runCommand, spawnProcess, type CommandOptions } from "../../support/processes.ts";
import { startReceiver } from "../../support/receiver.ts";
import { createServices, queryOnce, type Services } from "../../support/services.ts";

type Role = Awaited<ReturnType<typeof spawnProcess>>;
const receiver = await startReceiver();
let services: Services;
let options: CommandOptions;
let gateway: Role, worker: Role, tools: Role;
let client: Client;

beforeAll(async () => {
  services = await createServices();
  const env = { TASKFLEET_LEASE_MS: "3000", TASKFLEET_TOOLS_PORT: String(await freePort()) };
  options = { services, env, cwd: fileURLToPath(new URL("app", import.meta.url)) };
  await runCommand(["migrate"], options);
  [gateway, worker, tools] = await Promise.all([start("gateway"), start("worker"), start("tools")]);
  client = createClient({ url: gateway.gatewayUrl! });
});
afterAll(async () => {
  await Promise.all([gateway, worker, tools].map((role) => role.kill("SIGKILL")));
  receiver.stop();
  await services.stop();
});

const start = (role: string) => spawnProcess([role], options);

/** A task whose first call is done, and whose second has arrived and is not answered. */
async function inMidCall(agent: string) {
  const [done, open] = [receiver.endpoint(), receiver.endpoint((_, count) => (count > 1 ? 201 : undefined))];
  const { id } = await client.submit({ agent, text: `${done.url} ${open.url}` });
  await expect.poll(() => open.posts.length).toBe(1);
  return { id, open, counts: () => [done.posts.length, open.posts.length] };
}

it("says at a worker's start which tool of a langgraph.json's graphs a crash can repeat", () => {
  const lines = worker.output().split("\n");
  expect(lines.filter((line) => line.includes("adoptTool(post"))).toEqual([expect.stringContaining("careless")]);
});

it("asks a person about a call whose worker is killed, or repeats it under its key, and repeats none that is done", async () => {
  const [once, idempotent] = await Promise.all([inMidCall("once"), inMidCall("idempotent")]);
  await worker.kill("SIGKILL");
  worker = await start("worker");

  expect(await ended(client, idempotent.id)).toMatchObject({ text: "Answered 200, Answered 201" });
  expect(idempotent.counts()).toEqual([1, 2]);
  expect(idempotent.open.posts[1]!.body).toEqual(idempotent.open.posts[0]!.body);

  await client.wait(once.id);
  const approvals = await pendingApprovals(client, once.id);
  expect(approvals).toMatchObject([{ kind: "outcome", summary: expect.stringContaining("Its worker died") }]);
  await client.resolve(approvals[0]!.id, "It arrived");
  expect(await ended(client, once.id)).toMatchObject({ text: "Answered 200, It arrived" });
  expect(once.counts()).toEqual([1, 1]);
});

it("keeps the result of a call whose tool service is killed, and begins none while that is away", async () => {
  const { id, open, counts } = await inMidCall("once");
  await tools.kill("SIGKILL");
  open.posts[0]!.response.end("Late");
  const next = receiver.endpoint();
  const waiting = await client.submit({ agent: "once", text: next.url });
  await expect.poll(async () => (await client.get(waiting.id)).error?.code).toBe("tool_service_unavailable");
  const lapsed = "select from taskfleet.effects where task_id = $1 and outcome is null and running_until < now()";
  await expect.poll(() => queryOnce(services.databaseUrl, lapsed, [id])).toHaveLength(1);
  expect(next.posts).toEqual([]);

  tools = await start("tools");
  expect(await client.wait(id)).toMatchObject({ text: "Answered 200, Late" });
  expect(await client.wait(waiting.id)).toMatchObject({ text: "Answered 200" });
  expect([...counts(), next.posts.length]).toEqual([1, 1, 1]);
});

it("takes the result of a worker that was frozen past its lease, and so spares the person", async () => {
  const { id, open, counts } = await inMidCall("once");
  const frozen = worker;
  frozen.signal("SIGSTOP");
  try {
    worker = await start("worker");
    await expect.poll(() => pendingApprovals(client, id)).toMatchObject([{ kind: "outcome" }]);
    open.posts[0]!.response.end("Late");
    frozen.signal("SIGCONT");
    expect(await ended(client, id)).toMatchObject({ text: "Answered 200, Late" });
    expect(counts()).toEqual([1, 1]);
  } finally {
    await frozen.kill("SIGKILL");
  }
});
