import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import { after, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { startFleet } from "taskfleet/testing";
import config, { billing } from "./taskfleet.config.ts";

const HOUR = 60 * 60_000;
const DAY = 24 * HOUR;

const mails: string[] = [];
const sending = { now: 0, most: 0 };
const mailServer = createServer((request, response) => {
  sending.most = Math.max(sending.most, ++sending.now);
  void Promise.all([text(request), sleep(5)]).then(([mail]) => {
    mails.push(mail);
    sending.now--;
    response.end();
  });
});
await once(mailServer.listen(0, "127.0.0.1"), "listening");
// oxlint-disable-next-line typescript/no-unsafe-type-assertion -- it listens on a port, not on a path
process.env.MAIL_URL = `http://127.0.0.1:${(mailServer.address() as AddressInfo).port}`;

const fleet = await startFleet(config);
const db = fleet.database(billing);
after(() => fleet.stop().finally(() => mailServer.close()));

/** Each day has 400 overdue invoices, and 80 customers of each habit. */
const HABITS = ["early", "prompt", "repeated", "late", "never"] as const;
const DAYS = [1, 2, 3, 4, 5];
const invoicesOf = (day: number, ...habits: string[]): string[] =>
  habits.flatMap((habit) => Array.from({ length: 80 }, (_, number) => `${day}-${habit}-${number}`));

/** As the bank's webhook would. It names each event, and may send one twice. */
async function pay(invoices: string[]): Promise<void> {
  for (const invoice of invoices) await fleet.client.signal(`payment/${invoice}`, { idempotencyKey: invoice });
}

test("a week of 2,000 invoices", async () => {
  await db.query("delete from invoices");
  for (const day of DAYS) {
    const { at, inMs } = await fleet.nextTick("weekdays");
    const leadMs = Math.min(HOUR, inMs);
    await fleet.skip(inMs - leadMs);
    await db.query("insert into invoices select unnest($1::text[]), $2::date - 1", [invoicesOf(day, ...HABITS), at]);
    await pay(invoicesOf(day, "early"));

    await fleet.skip(leadMs + 2 * HOUR);
    assert.equal(mails.length, 400 * day);
    await pay(invoicesOf(day, "prompt", "repeated", "repeated"));
    // The fourth tick after a day's is at least four days later, when its fees are due.
    if (day === 5) await pay(invoicesOf(1, "late"));
  }
  await fleet.skip(3 * DAY);
  await pay(DAYS.flatMap((day) => invoicesOf(day, "late")));
  await fleet.skip(HOUR);

  const { rows: fees } = await db.query<{ invoice: string }>("select invoice from fees");
  const unpaid = DAYS.flatMap((day) => invoicesOf(day, "late", "never"));
  assert.deepEqual(fees.map(({ invoice }) => invoice).toSorted(), unpaid.toSorted());
  assert.equal(new Set(mails).size, 2000);
  assert.equal(mails.length, 2000);
  assert.ok(sending.most <= 5, `${sending.most} mails were sent at once`);

  const { items } = await fleet.client.list({ agent: "overdue" });
  const week = items.toReversed().slice(0, 5);
  assert.deepEqual(
    week.map(({ data }) => data),
    DAYS.map(() => ({ chased: 400, paid: 240, failed: 0 })),
  );
});
