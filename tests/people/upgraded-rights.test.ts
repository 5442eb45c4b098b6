import { randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import pg from "pg";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { createClient, type Client, type Scope } from "../../sdk/client/index.ts";
import { createKey } from "../../shared/keys/index.ts";
import type { Settings } from "../../shared/settings/index.ts";
import { STORED_KEY, storedConfig } from "../compatibility/stored.config.ts";
import { startTestFleet } from "../support/fleet.ts";
import { signersOf, startReceiver, type Receiver } from "../support/receiver.ts";
import { allowHosts } from "../webhooks/agents.ts";

// What a fleet of 0.1.0 keeps. Its dump has one tenant, acme.

const DUMP = readFileSync(new URL("../compatibility/dumps/0.1.0.sql", import.meta.url), "utf8");
const STORED_SECRET = /'(whsec_[^']+)'/.exec(DUMP)![1]!;
const SET_SECRET = `whsec_${randomBytes(32).toString("base64")}`;
const deployment = true;

let receiver: Receiver;
beforeAll(async () => {
  receiver = await startReceiver();
});
afterAll(() => receiver.stop());

const storedKey = (tenant: string, scopes: string, revokedAt = "null"): string => `
  insert into taskfleet.keys values (gen_random_uuid(), uuid_send(gen_random_uuid()), '${tenant} ${scopes}', '${tenant}',
    '{${scopes}}', null, now(), ${revokedAt});`;

const pendingDelivery = (url: string): string => `
  with hook as (
    insert into taskfleet.webhooks (id, tenant, root_id, task_id, url, format, types, headers)
    select gen_random_uuid(), tenant, id, id, '${url}', 'fleet', '{task.completed}', '{}'
    from taskfleet.tasks where context_id = 'finished' and parent_id is null returning *)
  insert into taskfleet.deliveries (tenant, root_id, task_id, webhook_id, url, type)
  select tenant, root_id, task_id, id, url, 'task.completed' from hook;`;

async function start(dump: string | undefined, settings: Partial<Settings> = {}) {
  const standing = receiver.endpoint();
  const fleet = await startTestFleet(
    { ...storedConfig, webhooks: [{ url: standing.url, events: ["task.submitted"] }] },
    { dump, settings: { retentionMs: Infinity, auth: "keys", allowHosts, ...settings } },
  );
  const db = new pg.Pool({ connectionString: fleet.settings.databaseUrl, max: 1 });
  onTestFinished(() => db.end().then(fleet.stop));
  return {
    ...fleet,
    acme: createClient({ url: fleet.url, apiKey: STORED_KEY }),
    addClient: async (tenant: string, ...scopes: Scope[]) =>
      createClient({ url: fleet.url, apiKey: (await createKey(db, { tenant, scopes })).key }),
    /** Which of the secrets sign a new task's own post, and its standing one. */
    async signers(this: void, client: Client, secrets: Record<string, string>) {
      const hook = receiver.endpoint();
      const { id } = await client.submit({ agent: "reader", text: "kettles", webhook: { url: hook.url } });
      const posts = () => [hook, standing].flatMap(({ posts }) => posts.find(({ body }) => body.task.id === id) ?? []);
      await expect.poll(posts).toHaveLength(2);
      return posts().map((post) => signersOf(post, secrets));
    },
  };
}

test.each([
  ["stored", undefined, STORED_SECRET],
  ["set", SET_SECRET, SET_SECRET],
])(
  "the only tenant's receivers go on with the %s secret, which vouches for no later tenant",
  async (_, webhookSecret, original) => {
    const pending = receiver.endpoint();
    const fleet = await start(DUMP + pendingDelivery(pending.url), { webhookSecret });
    const [later, operator] = [
      await fleet.addClient("default", "tasks", "admin"),
      await fleet.addClient("ops", "deployment"),
    ];
    const ours = await operator.readWebhookSecret({ deployment });
    expect(ours.previous).toEqual([{ endsAt: null }]);
    const secrets = { original, later: await later.webhookSecret(), deployment: ours.secret };

    await expect.poll(() => pending.posts.map((post) => signersOf(post, secrets))).toEqual([["original"]]);
    expect(await fleet.signers(fleet.acme, secrets)).toEqual([["original"], ["original", "deployment"]]);
    expect(await fleet.signers(later, secrets)).toEqual([["later"], ["deployment"]]);

    // Either owner can end it for the standing webhooks.
    if (webhookSecret) await fleet.acme.rotateWebhookSecret({ overlapSeconds: 0 });
    else await operator.endPreviousWebhookSecrets({ deployment });
    expect(await fleet.signers(fleet.acme, secrets)).toEqual([webhookSecret ? [] : ["original"], ["deployment"]]);
  },
);

test("a secret that several tenants may know signs nothing, and only the admins of default run the deployment", async () => {
  const pending = receiver.endpoint();
  const keys = storedKey("default", "admin", "now()") + storedKey("default", "tasks", "now()");
  const fleet = await start(DUMP + keys + pendingDelivery(pending.url), { webhookSecret: SET_SECRET });
  expect(await fleet.query("select tenant, scopes from taskfleet.keys order by tenant, scopes")).toEqual([
    { tenant: "acme", scopes: ["tasks", "approve", "admin"] },
    { tenant: "default", scopes: ["admin", "deployment"] },
    { tenant: "default", scopes: ["tasks"] },
  ]);

  const other = await fleet.addClient("default", "tasks", "admin", "deployment");
  const secrets = {
    stored: STORED_SECRET,
    set: SET_SECRET,
    acme: await fleet.acme.webhookSecret(),
    other: await other.webhookSecret(),
    deployment: (await other.readWebhookSecret({ deployment })).secret,
  };
  await expect.poll(() => pending.posts.map((post) => signersOf(post, secrets))).toEqual([["acme"]]);
  expect(await fleet.signers(fleet.acme, secrets)).toEqual([["acme"], ["deployment"]]);
  expect(await fleet.signers(other, secrets)).toEqual([["other"], ["deployment"]]);
});

test("a new fleet without keys signs everything with the setting, as it always has", async () => {
  const { client, signers } = await start(undefined, { auth: "none", webhookSecret: SET_SECRET });
  const secrets = { set: SET_SECRET, deployment: (await client.readWebhookSecret({ deployment })).secret };
  expect(await signers(client, secrets)).toEqual([["set"], ["set", "deployment"]]);
  const { secret: fresh } = await client.rotateWebhookSecret();
  expect((await signers(client, { ...secrets, fresh }))[0]).toEqual(["set", "fresh"]);
});
