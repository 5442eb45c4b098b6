import { cityLabel } from "../../offline/places.ts";
import type { Script } from "../../offline/script.ts";
import { bookFlight, searchFlights } from "../flight-tools.ts";
import { specialistRules } from "./specialist.ts";
import { whichFlightDays } from "./trip-days.ts";
import { FLIGHT, HOTEL, seatsIn, wantsToBook, whichRoute } from "./trip.ts";

export const flightRules = specialistRules({ words: FLIGHT, serve, other: { name: "hotels", words: HOTEL } });

function serve(script: Script): string {
  const { text, say, attempt } = script;
  const chosen = /\bTF\d+\b/i.exec(text)?.[0];
  if (chosen && wantsToBook(script)) return book(script, chosen, whichFlightDays(script).out);

  const { origin, destination } = whichRoute(script);
  const { out, back } = whichFlightDays(script);
  if (back && back < out) return say("The return is before the departure.", "返程日期早于出发日期。");
  const legs = [search(script, origin, destination, out), ...(back ? [search(script, destination, origin, back)] : [])];
  if (!wantsToBook(script)) return legs.map(({ listing }) => listing).join("\n\n");

  // Neither way of a round trip is booked unless both have room.
  const lacking = legs.find(({ open }) => !open);
  if (lacking) return lacking.whyNotOpen;
  return legs.flatMap(({ open, date }) => (open ? attempt(() => book(script, open.flight_id, date)) : [])).join("\n");
}

function search(script: Script, origin: string, destination: string, date: string) {
  const { text, say, call } = script;
  const { flights } = call(searchFlights, { origin, destination, date });
  const [from, to] = [cityLabel(script, origin), cityLabel(script, destination)];
  const trip = say(`from ${from} to ${to} on ${date}`, `${date} 从${from}到${to}`);
  const none =
    flights.length === 0 && say(`There is no flight ${trip} (sample data).`, `没有 ${trip}的航班（示例数据）。`);
  const soldOut = say(
    `Every flight ${trip} is sold out, so no flight is booked (sample data).`,
    `${trip}的航班均已售罄，未预订航班（示例数据）。`,
  );
  const seats = seatsIn(text);
  const tooFew =
    flights.some(({ seats_left }) => seats_left > 0) &&
    say(
      `No flight ${trip} has ${seats} seats left, so no flight is booked (sample data).`,
      `${trip}的航班余座均不足 ${seats} 个，未预订航班（示例数据）。`,
    );
  const lines = flights.map(({ flight_id, departs, price_cny, seats_left }) =>
    say(
      `- ${flight_id} at ${departs}, ¥${price_cny}, ${seats_left} seats left`,
      `- ${flight_id}，${departs} 起飞，¥${price_cny}，余 ${seats_left} 座`,
    ),
  );
  return {
    date,
    open: flights.find(({ seats_left }) => seats_left >= seats),
    whyNotOpen: none || tooFew || soldOut,
    listing: none || [say(`Flights ${trip} (sample data):`, `${trip}的航班（示例数据）：`), ...lines].join("\n"),
  };
}

function book(script: Script, flight_id: string, date: string): string {
  const { flight, seats, reference, total_cny } = script.call(bookFlight, {
    flight_id,
    date,
    seats: seatsIn(script.text),
  });
  const [from, to] = [cityLabel(script, flight.origin), cityLabel(script, flight.destination)];
  return script.say(
    `Booked flight ${flight.flight_id} from ${from} to ${to} on ${date} at ${flight.departs}, for ${seats === 1 ? "one passenger" : `${seats} passengers`}, ¥${total_cny}. Reference ${reference} (sample data).`,
    `已预订航班 ${flight.flight_id}：${date} ${flight.departs} 从${from}到${to}，${seats} 人，¥${total_cny}。预订号 ${reference}（示例数据）。`,
  );
}
