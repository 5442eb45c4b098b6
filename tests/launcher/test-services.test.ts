import { Redis } from "ioredis";
import { expect, onTestFinished, test } from "vitest";
import { createServices, queryOnce } from "../support/services.ts";

test("each caller of createServices gets a database and a Redis of its own", async () => {
  const [first, second] = await Promise.all([createServices(), createServices()]);
  const [firstRedis, secondRedis] = [new Redis(first.redisUrl), new Redis(second.redisUrl)];
  onTestFinished(async () => {
    await Promise.all([firstRedis.quit(), secondRedis.quit()]);
    await Promise.all([first.stop(), second.stop()]);
  });

  await queryOnce(first.databaseUrl, "create table notes (text text)");
  await firstRedis.set("note", "mine");

  expect(await queryOnce(second.databaseUrl, "select to_regclass('notes') as found")).toEqual([{ found: null }]);
  expect(await secondRedis.dbsize()).toBe(0);
});
