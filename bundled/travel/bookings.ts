import { createHash } from "node:crypto";
import type { Kysely } from "kysely";
import { z } from "zod";
import { defineTool, ToolError, type Metadata, type ToolContext } from "../../sdk/index.ts";
import { knownCity, unknownCity } from "../places/cities.ts";
import { addDays, daysBetween, todayIn } from "../places/days.ts";
import type { Tables } from "./tables.ts";

export const source = z.literal("sample data").default("sample data");
export const Code = z
  .string()
  .max(20)
  .transform((typed) => typed.normalize("NFKC").trim().toUpperCase());
export const Booking = z.object({ reference: z.string(), total_cny: z.int(), source });

interface Sale {
  kind: "flight" | "hotel";
  item: { id: string; capacity: number; price_cny: number };
  /** Both included. */
  days: [string, string];
  quantity: number;
}

export function servedCity(name: string): string {
  const city = knownCity(name);
  if (!city) throw unknownCity(name);
  return city.name;
}

export function assertNotPast(day: string, timezone: string): void {
  if (day < todayIn(timezone)) throw new ToolError(`${day} is in the past.`, { code: "past_date" });
}

/** Takes the seats or rooms for every day, or none: an error rolls back the tool's whole transaction. */
export async function book(sale: Sale, context: ToolContext) {
  const { kind, item, days, quantity } = sale;
  const { tenant, metadata, idempotencyKey } = context;
  const db = context.db.kysely<Tables>();
  assertNotPast(days[0], context.timezone);
  const dayCount = daysBetween(...days) + 1;
  if ((await takeStock(db, sale, dayCount)) < dayCount) {
    const lack =
      quantity === 1 ? "is sold out" : `has fewer than ${quantity} ${kind === "flight" ? "seats" : "rooms"} left`;
    const when = dayCount === 1 ? days[0] : `a night from ${days[0]} to ${days[1]}`;
    throw new ToolError(`The ${kind} ${item.id} ${lack} for ${when}. Nothing was booked.`, { code: "sold_out" });
  }

  const digits = createHash("sha256").update(idempotencyKey).digest("hex").slice(0, 10).toUpperCase();
  const booking = {
    reference: `${kind === "flight" ? "FL" : "HT"}-${digits}`,
    total_cny: item.price_cny * quantity * dayCount,
  };
  await db
    .insertInto("taskfleet_sample.bookings")
    .values({
      ...booking,
      tenant,
      user_id: userOf(metadata),
      kind,
      item: item.id,
      first_day: days[0],
      last_day: days[1],
      quantity,
    })
    .execute();
  return booking;
}

/**
 * Resolves with the number of days that had enough left. The rows are locked in order of day, so two stays that overlap
 * cannot deadlock.
 */
async function takeStock(db: Kysely<Tables>, { item, days, quantity }: Sale, dayCount: number): Promise<number> {
  if (quantity > item.capacity) return 0;
  const firstSales = Array.from({ length: dayCount }, (_, ahead) => ({
    item: item.id,
    day: addDays(days[0], ahead),
    remaining: item.capacity - quantity,
  }));
  const { numInsertedOrUpdatedRows } = await db
    .insertInto("taskfleet_sample.inventory")
    .values(firstSales)
    .onConflict((conflict) =>
      conflict
        .columns(["item", "day"])
        .doUpdateSet((eb) => ({ remaining: eb("taskfleet_sample.inventory.remaining", "-", quantity) }))
        .where("taskfleet_sample.inventory.remaining", ">=", quantity),
    )
    .executeTakeFirstOrThrow();
  return Number(numInsertedOrUpdatedRows);
}

export const cancelBooking = defineTool({
  name: "cancel_booking",
  description: "Cancel a flight or hotel booking by its reference.",
  kind: "write",
  input: z.object({ reference: Code }),
  output: z.object({ reference: z.string(), already_canceled: z.boolean(), source }),
  async run({ reference }, context) {
    const db = context.db.kysely<Tables>();
    // Without a user, the second test is `user_id = null`, which no row passes.
    const booking = await db
      .selectFrom("taskfleet_sample.bookings")
      .select("status")
      .where("reference", "=", reference)
      .where("tenant", "=", context.tenant)
      .where((eb) => eb("user_id", "is", null).or("user_id", "=", userOf(context.metadata)))
      .forUpdate()
      .executeTakeFirst();
    if (!booking) throw new ToolError(`There is no booking ${reference}.`, { code: "unknown_booking" });
    await db
      .with("canceled", (query) =>
        query
          .updateTable("taskfleet_sample.bookings")
          .set({ status: "canceled" })
          .where("reference", "=", reference)
          .where("status", "=", "confirmed")
          .returningAll(),
      )
      .updateTable("taskfleet_sample.inventory as stock")
      .from("canceled")
      .set((eb) => ({ remaining: eb("remaining", "+", eb.ref("quantity")) }))
      .whereRef("stock.item", "=", "canceled.item")
      .where((eb) => eb.between("day", eb.ref("first_day"), eb.ref("last_day")))
      .execute();
    return { reference, already_canceled: booking.status === "canceled" };
  },
});

function userOf({ userId }: Metadata): string | null {
  return typeof userId === "string" || typeof userId === "number" ? String(userId) : null;
}
