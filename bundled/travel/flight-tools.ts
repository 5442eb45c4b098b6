import { z } from "zod";
import { defineTool, ToolError, type Database } from "../../sdk/index.ts";
import { CityName } from "../places/cities.ts";
import { Day } from "../places/days.ts";
import { assertNotPast, book, Booking, Code, servedCity, source } from "./bookings.ts";
import type { Tables } from "./tables.ts";

const Flight = z.object({
  flight_id: z.string(),
  origin: z.string(),
  destination: z.string(),
  departs: z.string(),
  price_cny: z.int(),
});

function selectFlights(db: Database) {
  return db
    .kysely<Tables>()
    .selectFrom("taskfleet_sample.flights")
    .select(["id as flight_id", "origin", "destination", "price_cny"])
    .select((eb) => eb.fn<string>("to_char", ["departs", eb.val("HH24:MI")]).as("departs"));
}

export const searchFlights = defineTool({
  name: "search_flights",
  description: "List the one-way flights between two cities on a day, cheapest first.",
  kind: "read",
  input: z.object({ origin: CityName, destination: CityName, date: Day }),
  output: z.object({ flights: z.array(Flight.extend({ seats_left: z.int() })), source }),
  async run({ origin, destination, date }, { db, timezone }) {
    assertNotPast(date, timezone);
    const flights = await selectFlights(db)
      .leftJoin("taskfleet_sample.inventory", (join) => join.onRef("item", "=", "id").on("day", "=", date))
      .select(({ fn }) => fn.coalesce("remaining", "seats").as("seats_left"))
      .where("origin", "=", servedCity(origin))
      .where("destination", "=", servedCity(destination))
      .orderBy("price_cny")
      .orderBy("id")
      .execute();
    return { flights };
  },
});

export const bookFlight = defineTool({
  name: "book_flight",
  description: "Book seats on a flight that search_flights listed.",
  kind: "write",
  input: z.object({ flight_id: Code, date: Day, seats: z.int().min(1).max(9).default(1) }),
  output: Booking.extend({ flight: Flight, date: z.string(), seats: z.int() }),
  async run({ flight_id, date, seats }, context) {
    const flight = await selectFlights(context.db)
      .select("seats as capacity")
      .where("id", "=", flight_id)
      .executeTakeFirst();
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
