import { COUNT, numberOf } from "../../offline/language.ts";
import { askForCity, placesIn, whichCities } from "../../offline/places.ts";
import type { Script } from "../../offline/script.ts";
import { cities } from "../../places/cities.ts";
import { addDays } from "../../places/days.ts";
import { whichFlightDays, whichTripDays } from "./trip-days.ts";

export const FLIGHT =
  /\b(flights?|fly|flying|planes?|airlines?|seats?|round.?trip|buy tickets|one.?way (?:tickets?|trip)|TF\d+|FL-\w+)\b|航班|机票|飞/i;
export const HOTEL = /\b(hotels?|rooms?|inn|stay|vacanc(?:y|ies)|HT-\w+)\b|酒店|宾馆|饭店|如家|[住房]/i;

const FROM = /\b(from|out of|leaving|departing) $|从 ?$/i;
const TO = /\b(to|into) $|[到去飞至往→-] ?$/i;
const HOTEL_NAME =
  /\b(?!Book|Reserve|Find|The|An? )(?:\p{Lu}\p{L}+ )+(?:Hotel|Inn)\b|(?<=\b(?:at|book) the )[\p{L} ]{2,30}?(?=,|\.|$| (?:in|on|for|from|and|tomorrow|today|tonight|next)\b)|(?<=[订住的])(?:(?![订住的和])\p{sc=Han}){2,8}?(?:酒店|宾馆|饭店)/u;

export function wantsToBook({ text }: Script): boolean {
  const onlyAsking =
    /\b(don't|do not|not to|without|before i|how (do|can|much)|(did|have) (you|i|we) book)\b|不要|先不|别订|多少钱|怎么|订单|[订买][好到上]?了[^,。]*[吗没]|已经?预?[订买]/i;
  return /\b(book|reserve|buy)\b|[订买]/i.test(text) && !onlyAsking.test(text);
}

function countOf(text: string, units: string): number | undefined {
  const count = new RegExp(`(${COUNT}) ?(?:${units})`, "i").exec(text)?.[1];
  return count === undefined ? undefined : numberOf(count);
}

export const seatsIn = (text: string) => countOf(text, "seats|tickets|people|passengers|adults|张|位|个?人") ?? 1;
export const roomsIn = (text: string) => countOf(text, "(?:hotel )?rooms|间") ?? 1;

export function hotelNameIn(text: string): string | undefined {
  const cityNames = new RegExp(cities.flatMap(({ name, chinese }) => [`${name} `, chinese]).join("|"), "g");
  const name = HOTEL_NAME.exec(text)?.[0]
    .replaceAll(cityNames, "")
    .replace(new RegExp(`^${COUNT}[家个间晚]`), "");
  return name && !/^(the )?(cheapest |same )?hotel$|^(最?便宜|当地|那边)?(酒店|宾馆|饭店)$/i.test(name)
    ? name
    : undefined;
}

function routeIn({ today }: Script, text: string): { origin?: string; destination?: string } {
  const mentions = placesIn(text.replace(hotelNameIn(text) ?? "", ""), today);
  const destination = mentions.find(({ before }) => TO.test(before));
  const leads = ({ after }: { after: string }) => /^市? ?(to\b|[到飞至→-]|出发)/i.test(after);
  const origin = mentions.find((each) => each !== destination && (FROM.test(each.before) || leads(each)));
  return { origin: origin?.name, destination: destination?.name };
}

/** Each end comes from the request, else from the last route that the user named, else from a question. */
export function whichRoute(script: Script): { origin: string; destination: string } {
  const { text, saidBefore, say } = script;
  const routes = [text, ...saidBefore].map((said) => routeIn(script, said));
  const given = routes.find((route) => route.origin ?? route.destination) ?? {};
  const answered = script.answers.map(({ answer }) => routeIn(script, answer.text));
  const find = (end: "origin" | "destination") => [given, ...answered].find((route) => route[end])?.[end];
  return {
    origin: find("origin") ?? askForCity(script, say("Which city are you flying from?", "请问从哪个城市出发？")),
    destination: find("destination") ?? askForCity(script, say("Which city are you flying to?", "请问飞往哪个城市？")),
  };
}

export function whichHotelCity(script: Script): string {
  if (FLIGHT.test(script.text)) return whichRoute(script).destination;
  const text = script.text.replace(hotelNameIn(script.text) ?? "", "");
  return whichCities({ ...script, text })[0] ?? "";
}

export function whichStay(script: Script): { check_in: string; check_out: string } {
  const flights = FLIGHT.test(script.text) ? whichFlightDays(script) : undefined;
  const days = flights?.back ? { start: flights.out, end: flights.back } : whichTripDays(script);
  const [start, end] = [flights?.out ?? days.start, days.end];
  const nights = countOf(script.text, "nights?|个?晚|夜");
  return {
    check_in: start,
    check_out: nights === undefined && end !== days.start && end !== start ? end : addDays(start, nights ?? 1),
  };
}
