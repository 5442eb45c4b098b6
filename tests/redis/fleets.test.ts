import { describe, it } from "vitest";
import { flattenConfig } from "../../apps/launcher/config/flatten-config.ts";
import { prepareDatabase } from "../../apps/launcher/prepare-database.ts";
import { defineAgent } from "../../sdk/index.ts";
import { ended, gate } from "../support/notes.ts";
import { queryOnce } from "../support/services.ts";
import { openSite } from "./site.ts";

function fleetThatSays(answer: string) {
  const hold = gate();
  const run = () => hold.pass().then(() => answer);
  return { hold, config: flattenConfig({ agents: [defineAgent({ name: "echo", description: "Reports", run })] }) };
}

/** Each gives the URL of a second database. */
const SECOND_DATABASES = {
  async "of its own"(site: Site) {
    const { databaseUrl } = await site.addServices();
    await prepareDatabase(databaseUrl, fleetThatSays("").config);
    return databaseUrl;
  },
  async "that is a copy of the first's"({ databaseUrl }: Site) {
    const name = new URL(databaseUrl).pathname.slice(1);
    await queryOnce(new URL("postgres", databaseUrl).href, `create database ${name}_copy template ${name}`);
    return `${databaseUrl}_copy`;
  },
};
type Site = Awaited<ReturnType<typeof openSite>>;

describe.concurrent("fleets that share a Redis", () => {
  it.for(Object.entries(SECOND_DATABASES))(
    "never meet, if the second has a database %s",
    async ([, secondDatabase], { expect, onTestFinished }) => {
      const site = await openSite({ onTestFinished });
      const databaseUrl = await secondDatabase(site);
      const [first, second] = [fleetThatSays("first"), fleetThatSays("second")];
      const fleets = [
        await site.start({ gateway: true, worker: {} }, {}, first.config),
        await site.start({ gateway: true, worker: {} }, { databaseUrl }, second.config),
      ];
      const replies = fleets.map(({ client }) =>
        client.submit({ text: "go", wait: true }, { idempotencyKey: "nightly" }),
      );
      await Promise.all([first.hold.reached, second.hold.reached]);
      first.hold.open();
      const { id, text } = await replies[0]!;
      second.hold.open();
      expect([text, await replies[1]]).toMatchObject(["first", { id, text: "second", attempts: 1 }]);

      const names = [...(await site.redis.keys("*")), ...((await site.redis.pubsub("CHANNELS")) as string[])];
      expect(new Set(names.map((name) => /^taskfleet:[\da-f]{16}:/.exec(name)?.[0])).size).toBe(2);
    },
  );

  it("run the tasks whose jobs are under the keys of 0.1.0", async ({ expect, onTestFinished }) => {
    const site = await openSite({ onTestFinished });
    const { client } = await site.start({ gateway: true });
    const tasks = await Promise.all(Array.from({ length: 20 }, () => client.submit("old")));
    await expect.poll(async () => (await site.redis.keys("*:echo:*-*")).length).toBe(20);
    for (const key of await site.redis.keys("*:echo:*")) await site.redis.rename(key, key.replace(/:\w+/, ""));

    await site.start({ worker: {} }, { leaseMs: 600_000 });
    for (const { id } of tasks) expect(await ended(client, id)).toMatchObject({ text: "old", attempts: 1 });
  });
});
