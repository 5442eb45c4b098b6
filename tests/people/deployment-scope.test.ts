import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import type { Client } from "../../sdk/client/index.ts";
import { announceWorker } from "../../shared/agents/index.ts";
import { startKeyedFleet, type KeyedFleet } from "../security/keyed-fleet.ts";

// tests/security/routes.test.ts has who may call each route. This has what the routes that several scopes share show.

let fleet: KeyedFleet;
let operator: Client;
beforeAll(async () => {
  fleet = await startKeyedFleet();
  operator = (await fleet.addKey({ scopes: ["deployment"] })).client;
});
afterAll(() => fleet.stop());

const addTenant = () => fleet.addKey({ scopes: ["tasks", "admin"] });

test("the deliveries of standing webhooks are the deployment's, for every tenant, and a tenant's own are not", async () => {
  const [ann, bob] = [await addTenant(), await addTenant()];
  const { url } = fleet.receiver.endpoint();
  const ids: string[] = [];
  for (const { client } of [ann, bob, ann]) {
    ids.unshift((await client.submit({ text: "approve", webhook: { url }, wait: true })).id);
  }
  const standing = (await operator.deliveries()).items;
  expect(standing).toMatchObject(ids.map((taskId) => ({ taskId, url: fleet.standing.url })));
  expect(await operator.redeliver(standing[1]!.id)).toMatchObject({ taskId: ids[1] });

  const own = (await ann.client.deliveries()).items;
  expect(new Set(own.map((delivery) => delivery.url))).toEqual(new Set([url]));
  await expect(ann.client.redeliver(standing[0]!.id)).rejects.toMatchObject({ status: 404 });
  await expect(operator.delivery(own[0]!.id)).rejects.toMatchObject({ status: 404 });

  const { client: both } = await fleet.addKey({ tenant: ann.tenant });
  const paged: string[] = [];
  for (let cursor: string | null = ""; cursor !== null;) {
    const page = await both.deliveries({ limit: 2, cursor: cursor || undefined });
    paged.push(...page.items.map(({ id }) => id));
    cursor = page.nextCursor;
  }
  expect(paged).toEqual((await both.deliveries()).items.map(({ id }) => id));
  expect(paged.toSorted()).toEqual([...own, ...standing].map(({ id }) => id).toSorted());
});

test("a tenant's trace does not say why a standing webhook gave no reply", async () => {
  const { client } = await addTenant();
  fleet.standing.answer = ({ response }) => void response.destroy();
  onTestFinished(() => void (fleet.standing.answer = () => 200));
  const { id } = await client.submit({ text: "approve", wait: true });
  const reason = async () => (await operator.deliveries({ taskId: id })).items[0]?.attempts[0]?.error;
  await expect.poll(reason).toBeTypeOf("string");
  const trace = JSON.stringify(await client.trace(id));
  expect(trace).toContain("not_delivered");
  expect(trace).not.toContain(await reason());
});

test("a tenant's figures say whether an agent is served, and not by how many workers", async () => {
  const code = [{ agent: "router", version: "1", build: "another" }];
  await announceWorker(fleet.db, { id: crypto.randomUUID(), code, concurrency: 1, running: 0 }, 60_000);
  const workersOf = async (client: Client) => {
    const { total, agents } = await client.metrics();
    return [total, ...["router", "idle"].map((name) => agents.find(({ agent }) => agent === name)!)].map(
      ({ workers }) => workers,
    );
  };
  expect(await workersOf(operator)).toEqual([2, 2, 0]);
  expect(await workersOf((await addTenant()).client)).toEqual([1, 1, 0]);
});
