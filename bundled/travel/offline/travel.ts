import { cityLabel } from "../../offline/places.ts";
import { scripted, type Script } from "../../offline/script.ts";
import { whichFlightDays } from "./trip-days.ts";
import * as trip from "./trip.ts";

export const travelRules = scripted((script) => {
  const { text, say, delegate } = script;
  const [flight, hotel] = [trip.FLIGHT.test(text), trip.HOTEL.test(text)];
  if (!flight && !hotel) return undefined;
  if (/\bcancel\b|取消|退[订票房]/i.test(text)) return delegate(flight ? "flights" : "hotels", text).text;

  // Every question is asked before anything is booked.
  const requests = { flights: flight && flightRequest(script), hotels: hotel && hotelRequest(script) };
  const reports = Object.entries(requests).flatMap(([agent, request]) => {
    if (!request) return [];
    const { state, text: answer, error } = delegate(agent, request);
    const part = agent === "flights" ? say("Flight: ", "航班：") : say("Hotel: ", "酒店：");
    const cause = error?.message ?? state;
    return part + (state === "completed" ? answer : say(`this part failed: ${cause}`, `未能完成：${cause}`));
  });
  return reports.join("\n");
});

function flightRequest(script: Script): string {
  const { origin, destination } = trip.whichRoute(script);
  const [from, to] = [cityLabel(script, origin), cityLabel(script, destination)];
  const [{ out, back }, seats] = [whichFlightDays(script), trip.seatsIn(script.text)];
  const number = /\bTF\d+\b/i.exec(script.text)?.[0] ?? "";
  return script.say(
    `${verb(script)} a flight ${number} from ${from} to ${to} on ${out}${back ? `, returning on ${back}` : ""}, ${seats} seats`,
    `${verb(script)} ${out} 从${from}到${to}的航班 ${number}，${back ? `${back} 返程，` : ""}${seats} 人`,
  );
}

function hotelRequest(script: Script): string {
  const city = cityLabel(script, trip.whichHotelCity(script));
  const { check_in, check_out } = trip.whichStay(script);
  const [name, rooms] = [trip.hotelNameIn(script.text), trip.roomsIn(script.text)];
  return script.say(
    `${verb(script)} ${rooms} rooms at ${name ? `the ${name}` : "a hotel"} in ${city} from ${check_in} to ${check_out}`,
    `${verb(script)}${city}的${name ?? "酒店"}，${check_in} 至 ${check_out}，${rooms} 间`,
  );
}

function verb(script: Script): string {
  return trip.wantsToBook(script) ? script.say("Book", "预订") : script.say("Find", "查询");
}
