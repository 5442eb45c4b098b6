import { afterAll, beforeAll, expect, test } from "vitest";
import { startKeyedFleet, type KeyedFleet } from "../security/keyed-fleet.ts";

let fleet: KeyedFleet;
beforeAll(async () => void (fleet = await startKeyedFleet()));
afterAll(() => fleet.stop());

test("a person's token works beside keys", async () => {
  const { client, tenant } = await fleet.addPerson({ roles: ["taskfleet:tasks"] });
  const { id } = await client.submit("hello");
  expect((await (await fleet.addKey({ tenant })).client.get(id)).id).toBe(id);
});
