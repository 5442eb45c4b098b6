import { once } from "node:events";
import { expect, it } from "vitest";
import { createLog } from "../../shared/log.ts";
import { connectRedis, forFleet, listPresentWorkers, showPresence, watchDepartures } from "../../shared/queue/index.ts";
import { openSite } from "./site.ts";

it("sees a worker leave, although Redis refused its mark at first, as one that is loading does", async (context) => {
  const site = await openSite(context);
  const [url, log] = [forFleet(site.redisUrl, "test"), createLog("silent")];
  const redis = connectRedis(url, log);
  await once(redis, "ready");
  const departures = watchDepartures(redis);
  const hasLeft = () => departures({ id: "w", silentMs: 0 });
  await site.redis.acl("SETUSER", "default", "-script|load");
  const leave = showPresence(url, log, "w");
  context.onTestFinished(() => (leave(), redis.disconnect()));
  await expect.poll(() => site.redis.info("errorstats")).toContain("NOPERM");

  await site.redis.acl("SETUSER", "default", "+@all");
  await expect.poll(() => site.redis.info("memory"), { timeout: 20_000 }).toContain("number_of_cached_scripts:1");
  expect([await listPresentWorkers(redis), await hasLeft()]).toEqual([["w"], false]);
  leave();
  await expect.poll(hasLeft).toBe(true);
});
