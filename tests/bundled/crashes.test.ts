import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { afterAll, expect, onTestFinished, test } from "vitest";
import { flattenConfig } from "../../apps/launcher/config/flatten-config.ts";
import { startRoles } from "../../apps/launcher/roles.ts";
import { bundledConfig } from "../../bundled/index.ts";
import { createLog } from "../../shared/log.ts";
import { startProcess } from "../support/processes.ts";
import { inDays, startBundledFleet } from "./bundled-fleet.ts";

// Its own worker runs only echo, so the other agents' tasks go to the workers that a test starts.
const fleet = await startBundledFleet({ agents: ["echo"], settings: { leaseMs: 1500 } });
afterAll(() => fleet.stop());

async function startSuccessor() {
  const settings = { ...fleet.settings, toolsUrl: fleet.toolsUrl };
  const config = flattenConfig(bundledConfig);
  const worker = await startRoles({
    settings,
    config,
    log: createLog("silent"),
    roles: { worker: { concurrency: 1 } },
  });
  onTestFinished(() => worker.stop());
}

/** Runs a task on a worker that is killed once `tool` has committed, before the reply reaches it. */
async function killAfter(tool: string, request: object) {
  let committed = false;
  const relay = createServer((incoming, response) => {
    const pass = async () => {
      const body = await text(incoming);
      const { host: _host, connection: _connection, ...headers } = incoming.headers;
      const reply = await fetch(fleet.toolsUrl, { method: incoming.method, headers, body: body || undefined });
      const said = await reply.text();
      if (body.includes(`"name":"${tool}"`)) committed = true;
      else response.writeHead(reply.status, { "content-type": "application/json" }).end(said);
    };
    pass().catch((error) => response.destroy(error));
  });
  await once(relay.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void relay.close());

  const worker = await startProcess(["worker"], {
    services: fleet.services,
    env: {
      TASKFLEET_TOOLS_URL: `http://127.0.0.1:${relay.address().port}/mcp`,
      TASKFLEET_TOOLS_TOKEN: fleet.settings.toolsToken,
      TASKFLEET_LEASE_MS: "1500",
    },
  });
  const { id } = await fleet.client.submit(request);
  await expect.poll(() => committed).toBe(true);
  await worker.kill("SIGKILL");
  return id;
}

test("a worker killed just after create_ticket commits leaves one ticket, and another completes the task", async () => {
  const tickets = () => fleet.query("select id from taskfleet_sample.tickets where id > 100");
  const id = await killAfter("create_ticket", {
    text: "I've been charged twice, please refund immediately!",
    metadata: { customerId: 1 },
  });
  const before = await tickets();
  expect(before).toHaveLength(1);

  await startSuccessor();
  expect(await fleet.client.wait(id)).toMatchObject({
    state: "completed",
    text: expect.stringContaining(`#${before[0].id}`),
  });
  expect(await tickets()).toEqual(before);
});

test("a worker killed between the flight and the hotel ends with one of each", async () => {
  const bookings = () => fleet.query("select kind, reference from taskfleet_sample.bookings order by kind");
  const id = await killAfter("book_flight", {
    text: `Book a flight from Beijing to Shanghai on ${inDays(2)}, and a hotel`,
  });
  expect(await bookings()).toMatchObject([{ kind: "flight" }]);

  await startSuccessor();
  const task = await fleet.client.wait(id);
  const booked = await bookings();
  expect(booked).toMatchObject([{ kind: "flight" }, { kind: "hotel" }]);
  for (const { reference } of booked) expect(task.text).toContain(reference);
});
