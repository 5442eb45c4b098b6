import { z } from "zod";
import { defineTool, ToolError } from "../../sdk/index.ts";
import { Day } from "../places/days.ts";
import { CityName } from "../places/inputs.ts";
import { assertNotPast, book, Booking, Code, servedCity, source } from "./bookings.ts";

const Flight = z.object({
  flight_id: z.string(),
  origin: z.string(),
  destination: z.string(),
  departs: z.string(),
  price_cny: z.int(),
});
type Flight = z.infer<typeof Flight>;
const COLUMNS = "id as flight_id, origin, destination, to_char(departs, 'HH24:MI') as departs, price_cny";

export const searchFlights = defineTool({
  name: "search_flights",
  description: "List the one-way flights between two cities on a day, cheapest first.",
  kind: "read",
  input: z.object({ origin: CityName, destination: CityName, date: Day }),
  output: z.object({ flights: z.array(Flight.extend({ seats_left: z.int() })), source }),
  async run({ origin, destination, date }, { db, timezone }) {
    assertNotPast(date, timezone);
    const { rows } = await db.query<Flight & { seats_left: number }>(
      `select ${COLUMNS}, coalesce(remaining, seats) as seats_left
       from taskfleet_sample.flights left join taskfleet_sample.inventory on item = id and day = $3
       where origin = $1 and destination = $2 order by price_cny, id`,
      [servedCity(origin), servedCity(destination), date],
    );
    return { flights: rows };
  },
});

export const bookFlight = defineTool({
  name: "book_flight",
  description: "Book seats on a flight that search_flights listed.",
  kind: "write",
  input: z.object({ flight_id: Code, date: Day, seats: z.int().min(1).max(9).default(1) }),
  output: Booking.extend({ flight: Flight, date: z.string(), seats: z.int() }),
  async run({ flight_id, date, seats }, context) {
    const { rows } = await context.db.query<Flight & { capacity: number }>(
      `select ${COLUMNS}, seats as capacity from taskfleet_sample.flights where id = $1`,
      [flight_id],
    );
    const [flight] = rows;
    if (!flight) throw new ToolError(`There is no flight ${flight_id}.`, { code: "unknown_flight" });
    const item = { ...flight, id: flight_id };
    return {
      ...(await book({ kind: "flight", item, days: [date, date], quantity: seats }, context)),
      flight,
      date,
      seats,
    };
  },
});
