import { z } from "zod";
import { defineTool, ToolError } from "../../sdk/index.ts";
import { addDays, assertInOrder, Day, daysBetween } from "../places/days.ts";
import { CityName } from "../places/inputs.ts";
import { assertNotPast, book, Booking, Code, servedCity, source } from "./bookings.ts";

const MAX_NIGHTS = 30;

const Hotel = z.object({
  hotel_id: z.string(),
  city: z.string(),
  name: z.string(),
  name_zh: z.string(),
  price_cny: z.int().describe("For one room and one night"),
});
type Hotel = z.infer<typeof Hotel>;
const COLUMNS = "id as hotel_id, city, name, name_zh, price_cny";
const Stay = z.object({ check_in: Day, check_out: Day.optional().describe("YYYY-MM-DD. Default: the next day") });

/** The first night and the last. */
function nightsOf({ check_in, check_out = addDays(check_in, 1) }: z.infer<typeof Stay>): [string, string] {
  assertInOrder(check_in, check_out);
  const nights = daysBetween(check_in, check_out);
  if (nights >= 1 && nights <= MAX_NIGHTS) return [check_in, addDays(check_out, -1)];
  throw new ToolError(`A stay is 1 to ${MAX_NIGHTS} nights, and this one is ${nights}.`, { code: "bad_stay" });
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
    const { rows } = await db.query<Hotel & { rooms_left: number }>(
      `select ${COLUMNS}, coalesce(min(remaining), rooms) as rooms_left
       from taskfleet_sample.hotels left join taskfleet_sample.inventory on item = id and day between $2 and $3
       where city = $1 group by id order by price_cny, id`,
      [servedCity(city), ...nights],
    );
    return { hotels: rows };
  },
});

export const bookHotel = defineTool({
  name: "book_hotel",
  description: "Book rooms in a hotel that search_hotels listed.",
  kind: "write",
  input: Stay.extend({ hotel_id: Code, rooms: z.int().min(1).max(9).default(1) }),
  output: Booking.extend({ hotel: Hotel, check_in: z.string(), check_out: z.string(), rooms: z.int() }),
  async run({ hotel_id, rooms, ...stay }, context) {
    const { rows } = await context.db.query<Hotel & { capacity: number }>(
      `select ${COLUMNS}, rooms as capacity from taskfleet_sample.hotels where id = $1`,
      [hotel_id],
    );
    const [hotel] = rows;
    if (!hotel) throw new ToolError(`There is no hotel ${hotel_id}.`, { code: "unknown_hotel" });
    const days = nightsOf(stay);
    const booking = await book({ kind: "hotel", item: { ...hotel, id: hotel_id }, days, quantity: rooms }, context);
    return { ...booking, hotel, check_in: days[0], check_out: addDays(days[1], 1), rooms };
  },
});
