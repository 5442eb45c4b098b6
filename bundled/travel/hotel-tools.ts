import { z } from "zod";
import { defineTool, ToolError, type Database } from "../../sdk/index.ts";
import { CityName } from "../places/cities.ts";
import { addDays, assertInOrder, Day, daysBetween } from "../places/days.ts";
import { assertNotPast, book, Booking, Code, servedCity, source } from "./bookings.ts";
import type { Tables } from "./tables.ts";

const MAX_NIGHTS = 30;

const Hotel = z.object({
  hotel_id: z.string(),
  city: z.string(),
  name: z.string(),
  name_zh: z.string(),
  price_cny: z.int().describe("For one room and one night"),
});
const Stay = z.object({ check_in: Day, check_out: Day.optional().describe("YYYY-MM-DD. Default: the next day") });

/** The first night and the last. */
function nightsOf({ check_in, check_out = addDays(check_in, 1) }: z.infer<typeof Stay>): [string, string] {
  assertInOrder(check_in, check_out);
  const nights = daysBetween(check_in, check_out);
  if (nights >= 1 && nights <= MAX_NIGHTS) return [check_in, addDays(check_out, -1)];
  throw new ToolError(`A stay is 1 to ${MAX_NIGHTS} nights, and this one is ${nights}.`, { code: "bad_stay" });
}

function selectHotels(db: Database) {
  return db
    .kysely<Tables>()
    .selectFrom("taskfleet_sample.hotels")
    .select(["id as hotel_id", "city", "name", "name_zh", "price_cny"]);
}

export const searchHotels = defineTool({
  name: "search_hotels",
  description: "List a city's hotels for a stay, cheapest first.",
  kind: "read",
  input: Stay.extend({ city: CityName }),
  output: z.object({ hotels: z.array(Hotel.extend({ rooms_left: z.int() })), source }),
  async run({ city, ...stay }, { db, timezone }) {
    const nights = nightsOf(stay);
    assertNotPast(stay.check_in, timezone);
    const hotels = await selectHotels(db)
      .leftJoin("taskfleet_sample.inventory", (join) =>
        join.onRef("item", "=", "id").on((eb) => eb.between("day", ...nights)),
      )
      .select(({ fn }) => fn.coalesce(fn.min("remaining"), "rooms").as("rooms_left"))
      .where("city", "=", servedCity(city))
      .groupBy("id")
      .orderBy("price_cny")
      .orderBy("id")
      .execute();
    return { hotels };
  },
});

export const bookHotel = defineTool({
  name: "book_hotel",
  description: "Book rooms in a hotel that search_hotels listed.",
  kind: "write",
  input: Stay.extend({ hotel_id: Code, rooms: z.int().min(1).max(9).default(1) }),
  output: Booking.extend({ hotel: Hotel, check_in: z.string(), check_out: z.string(), rooms: z.int() }),
  async run({ hotel_id, rooms, ...stay }, context) {
    const hotel = await selectHotels(context.db)
      .select("rooms as capacity")
      .where("id", "=", hotel_id)
      .executeTakeFirst();
    if (!hotel) throw new ToolError(`There is no hotel ${hotel_id}.`, { code: "unknown_hotel" });
    const days = nightsOf(stay);
    const booking = await book({ kind: "hotel", item: { ...hotel, id: hotel_id }, days, quantity: rooms }, context);
    return { ...booking, hotel, check_in: days[0], check_out: addDays(days[1], 1), rooms };
  },
});
