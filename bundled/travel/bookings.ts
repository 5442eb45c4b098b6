import { createHash } from "node:crypto";
import { z } from "zod";
import { defineTool, ToolError, type Metadata, type ToolContext } from "../../sdk/index.ts";
import { knownCity } from "../places/cities.ts";
import { daysBetween, todayIn } from "../places/days.ts";
import { unknownCity } from "../places/inputs.ts";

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
export async function book({ kind, item, days, quantity }: Sale, context: ToolContext) {
  const { db, tenant, metadata, idempotencyKey } = context;
  assertNotPast(days[0], context.timezone);
  const dayCount = daysBetween(...days) + 1;
  const { rowCount } = await db.query(
    `insert into taskfleet_sample.inventory as stock
     select $1, $2::date + ahead, $4::int - $5::int from generate_series(0, $3 - 1) as ahead where $4::int >= $5::int
     on conflict (item, day) do update set remaining = stock.remaining - $5 where stock.remaining >= $5`,
    [item.id, days[0], dayCount, item.capacity, quantity],
  );
  if (rowCount < dayCount) {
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
  await db.query(
    `insert into taskfleet_sample.bookings (reference, tenant, user_id, kind, item, first_day, last_day, quantity, total_cny)
     values ($1, $2, $3, $4, $5, $6, $7, $8, $9)`,
    [booking.reference, tenant, userOf(metadata), kind, item.id, ...days, quantity, booking.total_cny],
  );
  return booking;
}

export const cancelBooking = defineTool({
  name: "cancel_booking",
  description: "Cancel a flight or hotel booking by its reference.",
  kind: "write",
  input: z.object({ reference: Code }),
  output: z.object({ reference: z.string(), already_canceled: z.boolean(), source }),
  async run({ reference }, { db, tenant, metadata }) {
    const { rows } = await db.query<{ status: string }>(
      `select status from taskfleet_sample.bookings
       where reference = $1 and tenant = $2 and (user_id is null or user_id = $3) for update`,
      [reference, tenant, userOf(metadata)],
    );
    if (!rows[0]) throw new ToolError(`There is no booking ${reference}.`, { code: "unknown_booking" });
    await db.query(
      `with canceled as (
         update taskfleet_sample.bookings set status = 'canceled' where reference = $1 and status = 'confirmed' returning *)
       update taskfleet_sample.inventory stock set remaining = remaining + quantity
       from canceled where stock.item = canceled.item and day between first_day and last_day`,
      [reference],
    );
    return { reference, already_canceled: rows[0].status === "canceled" };
  },
});

function userOf({ userId }: Metadata): string | null {
  return typeof userId === "string" || typeof userId === "number" ? String(userId) : null;
}
