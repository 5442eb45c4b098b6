import { once } from "node:events";
import { createServer, type AddressInfo } from "node:net";
import { test } from "vitest";
import { runCommand } from "../support/processes.ts";

const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
await once(server.close(), "close");

test.concurrent.for([
  "ask hello",
  "chat",
  "tasks list",
  "tasks show 1",
  "tasks cancel 1",
  "tasks retry 1",
  "approvals list",
  "approvals approve 1",
  "approvals reject 1",
  "trace 1",
])("%s says plainly, and in JSON, that no gateway answers", async (command, { expect }) => {
  const { code, stdout, stderr } = await runCommand([...command.split(" "), "--json"], { env: { TASKFLEET_URL: url } });
  expect(code).toBe(3);
  expect(JSON.parse(stdout).error.message).toContain(url);
  expect(stderr).toMatch(/^[^\n]*Run `taskfleet start`[^\n]*\n$/);
});

test.concurrent.for(["init", "start", "gateway", "worker", "tools", "migrate", "replay", "doctor", "drill"])(
  "%s has help, which offers --json",
  async (command, { expect }) => {
    const { code, stdout } = await runCommand([command, "--help"]);
    expect(code).toBe(0);
    expect(stdout).toMatch(new RegExp(`^Usage: taskfleet ${command} [^]*--json`));
  },
);
