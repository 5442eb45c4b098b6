import { cities, knownCity } from "../places/cities.ts";
import { datesIn } from "./dates.ts";
import type { Script } from "./script.ts";

/** A place that a text names. One that the sample data lacks is kept as typed, for a tool to look up. */
export interface Mention {
  name: string;
  known: boolean;
  before: string;
  after: string;
}

/** "St. Louis" and "Las vegas" do not end at their first word. */
const WORD = String.raw`(?!I\b|Celsius|Fahrenheit|Please)(?:(?:(?:St|Ft|Mt|\p{Lu})\. ?)+\p{Lu}|(?:L[ao]s|Santa|San|New) \p{L}|\p{Lu})[\p{L}'-]*`;
const WORDS = String.raw`${WORD}(?: (?:(?:de|del|do|la|upon) )?${WORD})*(?: city\b)?`;
const PROPER_NAME = new RegExp(
  String.raw`(?<=\b(?:[Ii]n|[Ff]or|at|[Tt]o|[Ff]rom|near|about|around|out of|in the) )${WORDS}(?:, ${WORDS})?|(?<=\bthe )${WORDS}(?= weather| forecast)`,
  "gu",
);
/** Two capitals are an abbreviation only as capitals: "LA" is a city, and "La Paz" is another. */
const KNOWN_NAMES = [/^..$/, /^.{3,}/].map((length, index) => {
  const names = cities.flatMap((city) => city.names).filter((name) => length.test(name));
  const choices = names.toSorted((a, b) => b.length - a.length).join("|");
  return new RegExp(
    `(?<![a-zA-Z])(?:${choices})(?![a-zA-Z])|${choices.replaceAll(/[a-z' ]+/gi, "(?!)")}`,
    index ? "gi" : "g",
  );
});
const NOT_A_NAME =
  /\b(the|my|our|this|that|here|there|a|an|general|celsius|fahrenheit|town)\b|[外这那哪我你]|什么|怎么|本地|当地/i;
const LIKELY_NAMES = [
  /(?<=\bin )[a-z]+(?: [a-z]+)??(?= ?(?:on |for |please)?(?:[|?.!,]|$))/g,
  /(?<=从)\p{sc=Han}{2,8}?(?=出发|[到飞去至])|(?<=[到至]|飞往)\p{sc=Han}{2,8}?(?=的|航班|机票)/gu,
  /(?<=^|[|, ]|一下|查询|看看|告诉我|知道|请问)(?![查看请告帮预])\p{sc=Han}{2,6}?(?=[的| ]*(?:天气|气温|几点))/gu,
];

export function placesIn(text: string, today: string): Mention[] {
  const { rest } = datesIn(text, today);
  const found: { start: number; end: number }[] = [];
  const add = (pattern: RegExp, accept: (name: string) => boolean = () => true) => {
    for (const { 0: name, index: start } of rest.matchAll(pattern)) {
      const end = start + name.length;
      if (accept(name) && found.every((other) => end <= other.start || other.end <= start)) found.push({ start, end });
    }
  };
  add(PROPER_NAME, (name) => !name.split(", ").every((part) => knownCity(part)) || Boolean(knownCity(name)));
  for (const names of KNOWN_NAMES) add(names);
  for (const pattern of LIKELY_NAMES) add(pattern, (name) => !NOT_A_NAME.test(name));

  return found
    .toSorted((a, b) => a.start - b.start)
    .map(({ start, end }) => {
      const typed = rest.slice(start, end);
      const city = knownCity(typed);
      return { name: city?.name ?? typed, known: Boolean(city), before: rest.slice(0, start), after: rest.slice(end) };
    });
}

/** The cities that the request names, else the one that the user last named, else a question. */
export function whichCities(script: Script): string[] {
  const named = (text: string) => citiesIn(text, script.today);
  const here = named(script.text);
  if (here.length > 0) return here;
  const earlier = script.saidBefore.map(named).find((names) => names.length > 0);
  return earlier?.length === 1 ? earlier : [askForCity(script, script.say("Which city?", "请问是哪个城市？"))];
}

export function citiesIn(text: string, today: string): string[] {
  const mentions = placesIn(text, today);
  const known = mentions.filter((mention) => mention.known);
  // Of names that it does not know, the one after "in" is likeliest to be the place.
  const likeliest = [...mentions.filter(({ before }) => /\bin $/i.test(before)), ...mentions].slice(0, 1);
  return [...new Set((known.length > 0 ? known : likeliest).map(({ name }) => name))];
}

export function askForCity({ ask, today }: Script, question: string): string {
  return ask(question, (answer) => {
    const whole = datesIn(answer, today).rest.replaceAll(/^[\s|,]+|[\s|,.!。]+$/g, "");
    const isName = /^[\p{L}][\p{L} ,.'-]{1,40}$/u.test(whole) && !/\b(i|don't|know|sure)\b|不|随便/i.test(whole);
    if (isName && whole.includes(",")) return knownCity(whole)?.name ?? whole;
    return knownCity(whole)?.name ?? citiesIn(answer, today)[0] ?? (isName ? whole : undefined);
  });
}

export function cityLabel({ say }: Script, name: string): string {
  return say(name, knownCity(name)?.chinese ?? name);
}
