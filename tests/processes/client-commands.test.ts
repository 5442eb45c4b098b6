import { execFile } from "node:child_process";
import { resolve } from "node:path";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { commandFile, neutralEnvironment } from "../../apps/launcher/role-process.ts";
import { createClient, type Client } from "../../sdk/client/index.ts";
import { runCommand, spawnProcess } from "../support/processes.ts";
import { createServices, scratchFolder, type Services } from "../support/services.ts";

const config = resolve("tests/processes/shop.config.ts");
let services: Services;
let fleet: Awaited<ReturnType<typeof spawnProcess>>;
let client: Client;

beforeAll(async () => {
  services = await createServices();
  await runCommand(["migrate"], { services, config });
  fleet = await spawnProcess(["start"], { services, config });
  client = createClient({ url: fleet.gatewayUrl! });
});
afterAll(async () => {
  await fleet.kill("SIGKILL");
  await services.stop();
});

const taskfleet = (...args: string[]) => runCommand(args, { env: { TASKFLEET_URL: fleet.gatewayUrl } });
const json = async (...args: string[]) => JSON.parse((await taskfleet(...args, "--json")).stdout);

async function awaitingApproval(text: string) {
  const { id } = await client.submit({ agent: "clerk", text, wait: true });
  await client.answer(id, { text: "9000", wait: true });
  return (await client.approvals({ taskId: id })).items[0]!;
}

test("a task of a paused agent is not said to lack a worker", async () => {
  await client.pauseAgent("clerk");
  onTestFinished(() => client.resumeAgent("clerk"));
  const { id } = await client.submit({ agent: "clerk", text: "held" });
  expect((await taskfleet("tasks", "show", id)).stdout).toContain("its paused agent to be resumed");
  await client.cancel(id);
});

describe("ask", () => {
  test("prints the answer once, as text that cannot drive the terminal", async () => {
    const paced = ["--metadata", '{"chunks": 2, "delayMs": 150}'];
    expect(await taskfleet("ask", "two", "words\u001b[2J ", ...paced)).toEqual({
      code: 0,
      stdout: "two words[2J two words[2J \n",
      stderr: "",
    });
  });

  test("stops at a question, and --task answers it", async () => {
    const asked = await taskfleet("ask", "torn book", "--agent", "clerk");
    expect(asked).toMatchObject({ code: 2, stdout: "How many cents?\n" });
    const answered = await taskfleet("ask", "--task", /--task (\S+)/.exec(asked.stderr)![1]!, "--verbose", "300");
    expect(answered).toMatchObject({ code: 0, stdout: "Refunded 300\n" });
    expect(answered.stderr).toContain('[clerk] calls refund {"reason":"torn book","cents":300}');
  });

  test("gives up at --timeout, and leaves the task running", async () => {
    const slow = ["--metadata", '{"chunks": 2, "delayMs": 600000}'];
    const { code, stdout } = await taskfleet("ask", "x", ...slow, "--timeout", "0.2", "--json");
    expect(code).toBe(4);
    expect(await json("tasks", "cancel", JSON.parse(stdout).id)).toMatchObject({ state: "canceled" });
  });

  test("tells a refusal, a rejected task and a missing gateway apart", async () => {
    const [refused, rejected, missing] = await Promise.all([
      taskfleet("ask", "x", "--agent", "nobody", "--json"),
      taskfleet("ask", "x", "--metadata", '{"chunks": 0}'),
      runCommand(["ask", "x"], { env: { PORT: "0" } }),
    ]);
    expect([refused.code, JSON.parse(refused.stdout).error.code]).toEqual([1, "not_found"]);
    expect(rejected).toMatchObject({ code: 1, stderr: expect.stringMatching(/was rejected: metadata.chunks/) });
    expect(missing).toMatchObject({ code: 3, stdout: "" });
    expect(missing.stderr).toMatch(/^No gateway answers at http:\/\/127.0.0.1:0\. Run `taskfleet start`.*\n$/);
  });
});

test("chat keeps one conversation, and asks again until an edit fits the tool", async () => {
  const lines = [
    "lost hat",
    "9000",
    "maybe",
    "e",
    "{oops",
    "e",
    "{}",
    "e",
    '{"reason": "hat", "cents": 70}',
    "more",
    "8",
  ];
  const env = { ...neutralEnvironment(), TASKFLEET_URL: fleet.gatewayUrl };
  const cwd = await scratchFolder();
  const { stdout, stderr } = await new Promise<{ stdout: string; stderr: string }>((done) => {
    const args = [commandFile, "chat", "--agent", "clerk", "--context", "hats"];
    const child = execFile(process.execPath, args, { env, cwd }, (_, stdout, stderr) => done({ stdout, stderr }));
    child.stdin!.end(lines.join("\n"));
  });
  expect(stdout).toBe("Refunded 70\nRefunded 8\n");
  expect(stderr).toMatch(/How many cents\?\nRefund 9000 cents\n.*does not fit the tool refund/s);
  expect((await client.list({ contextId: "hats" })).items).toHaveLength(2);
});

test("an approval is listed and approved with an edit, once", async () => {
  const { id, taskId } = await awaitingApproval("wet rug");
  const { stdout } = await taskfleet("approvals", "list", "--task", taskId!);
  expect(stdout).toMatch(new RegExp(`${id} .* pending +Refund 9000 cents +refund {"reason":"wet rug","cents":9000}`));
  const edit = ["--arguments", '{"reason": "rug", "cents": 10}', "--comment", "less"];
  expect(await json("approvals", "approve", id, ...edit)).toMatchObject({ state: "approved", comment: "less" });
  expect((await client.wait(taskId!)).text).toBe("Refunded 10");
  expect(await taskfleet("approvals", "reject", id)).toMatchObject({
    code: 1,
    stderr: `Approval ${id} is already approved\n`,
  });
});

test("a task that failed on a rejection is listed, shown and retried", async () => {
  const { id, taskId } = await awaitingApproval("dented pan");
  expect((await taskfleet("approvals", "reject", id, "--comment", "too much")).code).toBe(0);
  await client.wait(taskId!);
  const [list, show] = await Promise.all([
    taskfleet("tasks", "list", "--state", "failed"),
    taskfleet("tasks", "show", taskId!),
  ]);
  expect(list.stdout).toMatch(new RegExp(`${taskId} .* clerk +failed +dented pan`));
  expect(show.stdout).toMatch(/^Error +agent_error: .*too much/m);
  expect(show.stdout).toMatch(/^Cost +\$0\.00$/m);
  expect(await json("tasks", "retry", taskId!)).toMatchObject({ input: { text: "dented pan" } });
});
