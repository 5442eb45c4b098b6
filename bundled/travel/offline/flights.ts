import { cityLabel } from "../../offline/places.ts";
import type { Script } from "../../offline/script.ts";
import { bookFlight, searchFlights } from "../flight-tools.ts";
import { specialistRules } from "./specialist.ts";
import { FLIGHT, HOTEL, ROUND_TRIP, seatsIn, wantsToBook, whichRoute, whichTripDays } from "./trip.ts";

export const flightRules = specialistRules({ words: FLIGHT, serve, other: { name: "hotels", words: HOTEL } });

export function oneWayOnly({ say }: Script): string {
  return say(
    "I handle one way at a time. Ask for each flight by itself.",
    "我一次只能处理单程航班，请分别提出去程和返程。",
  );
}

function serve(script: Script): string {
  const { text, say, call } = script;
  if (ROUND_TRIP.test(text)) return oneWayOnly(script);
  const chosen = /\bTF\d+\b/i.exec(text)?.[0];
  if (chosen && wantsToBook(script)) return book(script, chosen, whichTripDays(script).start);

  const route = whichRoute(script);
  const date = whichTripDays(script).start;
  const { flights } = call(searchFlights, { ...route, date });
  const [from, to] = [cityLabel(script, route.origin), cityLabel(script, route.destination)];
  const trip = say(`from ${from} to ${to} on ${date}`, `${date} 从${from}到${to}`);
  if (flights.length === 0) return say(`There is no flight ${trip} (sample data).`, `没有 ${trip}的航班（示例数据）。`);

  if (wantsToBook(script)) {
    const open = flights.find(({ seats_left }) => seats_left >= seatsIn(text));
    if (open) return book(script, open.flight_id, date);
    return say(
      `Every flight ${trip} is sold out, so no flight is booked (sample data).`,
      `${trip}的航班均已售罄，未预订航班（示例数据）。`,
    );
  }
  const lines = flights.map(({ flight_id, departs, price_cny, seats_left }) =>
    say(
      `- ${flight_id} at ${departs}, ¥${price_cny}, ${seats_left} seats left`,
      `- ${flight_id}，${departs} 起飞，¥${price_cny}，余 ${seats_left} 座`,
    ),
  );
  return [say(`Flights ${trip} (sample data):`, `${trip}的航班（示例数据）：`), ...lines].join("\n");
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
