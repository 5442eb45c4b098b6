import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { EventEmitter, once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { json } from "node:stream/consumers";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { createClient } from "taskfleet/client";
import { z } from "zod";

const command = fileURLToPath(new URL("dist/apps/cli/main.js", import.meta.resolve("taskfleet/package.json")));
const Prompt = z.object({ messages: z.array(z.object({ role: z.string(), content: z.string().nullable() })) });

/** Stands in for OpenAI. It asks for a refund, and then repeats the result, but leaves the first such request hanging. */
async function startModel() {
  const events = new EventEmitter();
  const calls: string[] = [];
  const server = createServer((request, response) => {
    void json(request).then((body) => {
      const result = Prompt.parse(body).messages.find(({ role }) => role === "tool")?.content;
      const call = !result ? "decided" : calls.includes("cut off") ? "answered" : "cut off";
      calls.push(call);
      if (call === "cut off") return void events.emit("hanging");
      const refund = { name: "refund", arguments: JSON.stringify({ orderId: 7, cents: 8000 }) };
      const message = result
        ? { content: `Done: ${result}` }
        : { tool_calls: [{ id: crypto.randomUUID(), type: "function", function: refund }] };
      const choice = { index: 0, message, finish_reason: result ? "stop" : "tool_calls" };
      response.setHeader("content-type", "application/json").end(JSON.stringify({ choices: [choice] }));
    });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = z.object({ port: z.int() }).parse(server.address());
  return { url: `http://127.0.0.1:${port}/v1`, calls, hanging: once(events, "hanging"), close: () => server.close() };
}

/** `taskfleet start` as a real process, with its Postgres and Redis in `folder`. */
async function start(folder: string, modelUrl: string) {
  const env = {
    PATH: process.env.PATH,
    HOME: process.env.HOME,
    HOST: "127.0.0.1",
    PORT: "0",
    TASKFLEET_TOOLS_PORT: "0",
    TASKFLEET_LOG_LEVEL: "error",
    TASKFLEET_LEASE_MS: "2000",
    TASKFLEET_CONFIG: fileURLToPath(new URL("taskfleet.config.ts", import.meta.url)),
    OPENAI_BASE_URL: modelUrl,
    OPENAI_API_KEY: "unused",
  };
  const child = spawn(process.execPath, [command, "start"], { cwd: folder, env, stdio: ["ignore", "pipe", "inherit"] });
  const exited = once(child, "exit");
  for await (const line of createInterface(child.stdout)) {
    const url = /http:\/\/[\w.]+:\d+/.exec(line)?.[0];
    if (url) return { client: createClient({ url }), kill: (signal: NodeJS.Signals) => (child.kill(signal), exited) };
  }
  throw new Error("taskfleet start ended before it was ready");
}

test(
  "a crash neither repeats the approved write nor asks for a stored reply again",
  { timeout: 180_000 },
  async (t) => {
    const [folder, model] = [await mkdtemp(join(tmpdir(), "refunds-")), await startModel()];
    let fleet = await start(folder, model.url);
    t.after(async () => {
      await fleet.kill("SIGTERM");
      model.close();
      await rm(folder, { recursive: true });
    });

    const { id, waiting } = await fleet.client.submit({ text: "Refund $80 of order 7", wait: true });
    assert.equal(waiting?.reason, "approval");
    const [approval] = (await fleet.client.approvals({ taskId: id })).items;
    assert.equal(approval?.summary, "Refund $80.00 of order 7");
    await fleet.client.approve(approval.id);

    // The write has been made, and the model is being told of it.
    await model.hanging;
    await fleet.kill("SIGKILL");
    fleet = await start(folder, model.url);

    for await (const { type } of fleet.client.stream(id)) if (type === "done") break;
    // A second row would have had the id 2.
    assert.equal((await fleet.client.get(id)).text, 'Done: {"refundId":1}');
    assert.deepEqual(model.calls, ["decided", "cut off", "answered"]);
  },
);
