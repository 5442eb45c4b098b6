import { once } from "node:events";
import { connect, createServer, type AddressInfo, type Socket } from "node:net";
import { Redis } from "ioredis";
import type { TestContext } from "vitest";
import { flattenConfig } from "../../apps/launcher/config/flatten-config.ts";
import { prepareDatabase } from "../../apps/launcher/prepare-database.ts";
import { startRoles, type RoleOptions } from "../../apps/launcher/roles.ts";
import { createClient } from "../../sdk/client/index.ts";
import { defineAgent, type Agent } from "../../sdk/index.ts";
import { createLog } from "../../shared/log.ts";
import type { Settings } from "../../shared/settings/index.ts";
import { createServices, queryOnce, testSettings } from "../support/services.ts";

export const echo = defineAgent({ name: "echo", description: "Repeats", run: ({ text }) => text });

/** A migrated database and a Redis, on which a test starts the roles that it wants. All of it ends with the test. */
export async function openSite({ onTestFinished }: Pick<TestContext, "onTestFinished">, agents: Agent[] = [echo]) {
  const cleanUp: (() => unknown)[] = [];
  onTestFinished(async () => {
    for (const undo of cleanUp.toReversed()) await undo();
  });

  async function addServices() {
    const services = await createServices();
    const redis = new Redis(services.redisUrl).on("error", () => {});
    cleanUp.push(() => (redis.disconnect(), services.stop()));
    return { ...services, redis };
  }

  const services = await addServices();
  const config = flattenConfig({ agents });
  await prepareDatabase(services.databaseUrl, config);

  async function start(roles: RoleOptions["roles"], changes: Partial<Settings> = {}, own = config) {
    const log = createLog(process.env.TEST_LOG ?? "silent");
    const started = await startRoles({ settings: testSettings(services, changes), config: own, log, roles });
    cleanUp.push(() => started.stop());
    return { ...started, client: createClient({ url: started.gatewayUrl ?? "http://127.0.0.1" }) };
  }

  return {
    ...services,
    start,
    addServices,
    query: (text: string, values?: unknown[]) => queryOnce(services.databaseUrl, text, values),
    async proxy() {
      const proxy = await startProxy(services.redisUrl);
      cleanUp.push(proxy.close);
      return proxy;
    },
  };
}

/** Stands for a load balancer, or a DNS name, in front of Redis. */
export async function startProxy(redisUrl: string) {
  let port = Number(new URL(redisUrl).port);
  const pairs = new Set<{ client: Socket; server: Socket }>();
  const listener = createServer({ noDelay: true }, (client) => {
    const pair = { client, server: connect({ host: "127.0.0.1", port, noDelay: true }) };
    const end = () => (pairs.delete(pair), client.destroy(), pair.server.destroy());
    pairs.add(pair);
    for (const socket of [client, pair.server]) socket.on("error", end).on("close", end);
    client.pipe(pair.server).pipe(client);
  });
  await once(listener.listen(0, "127.0.0.1"), "listening");
  const url = new URL(redisUrl);
  url.port = String((listener.address() as AddressInfo).port);

  /** Gives the way to count how many of the connections that are open now still are. */
  function watchOpen(): () => number {
    const open = [...pairs];
    return () => open.filter((pair) => pairs.has(pair)).length;
  }
  const cut = () => pairs.forEach(({ client }) => client.destroy());

  return {
    url: url.href,
    watchOpen,
    cut,
    /** Forwards nothing more on the open connections, and does not close them. */
    goSilent() {
      for (const { client, server } of pairs) for (const socket of [client, server]) socket.unpipe().resume();
    },
    /** Open connections stay where they are. */
    sendNewTo: (other: string) => void (port = Number(new URL(other).port)),
    close: () => (listener.close(), cut()),
  };
}
