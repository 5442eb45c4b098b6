import { datesIn, whichDays } from "../offline/dates.ts";
import { COUNT, numberOf } from "../offline/language.ts";
import { citiesIn, cityLabel, whichCities } from "../offline/places.ts";
import { scripted, type Script } from "../offline/script.ts";
import { addDays } from "../places/days.ts";
import { errorsInChinese, forecast, sourceLabel, WEATHER } from "../weather/offline.ts";
import { currentWeather } from "../weather/tools.ts";
import { poi } from "./poi.ts";
import { time } from "./time.ts";

const list = (words: string) => words.split(/,\s+/);

/**
 * What people call each kind of place. They are both the agent's tags and the offline rules' keywords, so the rules
 * understand any request that the router sends here because of one.
 */
export const placeWords = {
  food: list(`restaurant, eatery, to eat, dine, food, cuisine, bistro, diner, steakhouse, pizzeria, bakery, cafe, bar, pub,
    餐馆, 餐厅, 饭店, 美食, 好吃, 吃饭, 酒吧`),
  shopping: list("shop, store, grocery, mall, 商店, 店铺, 商场, 超市, 购物"),
  sight: list("attraction, sight, sightseeing, museum, park, landmark, 景点, 门票, 游玩, 公园"),
};

/** Matches any of the words or their plurals, or what `others` matches. */
function anyOf(words: string[], others: RegExp): RegExp {
  const forms = words.map((word) => (/^[a-z]/.test(word) ? `\\b${word.replace(/y$/, "(y|ie)")}s?\\b` : word));
  return new RegExp([...forms, others.source].join("|"), "i");
}

const ITINERARY = /\b(itinerary|plan)\b|行程|安排|攻略/i;
const TIME = /\b(time|timezone|date|clock|(what|which) (day|month|year))\b|几点|时[间区]|日期|几号|[期周]几|哪一?天/i;
const ZONE = /\b[A-Z][a-z]+\/[A-Za-z_]+|\b(UTC|GMT)\b/;
const KINDS = {
  food: anyOf(placeWords.food, /\b(eat|breakfast|lunch|dinner|coffee)\b|[吃餐]/),
  shopping: anyOf(placeWords.shopping, /\b(shop\w*|buy)\b|买/),
  sight: anyOf(placeWords.sight, /\b(sights?\w*|visit|to (do|see))\b|[玩逛]|博物馆/),
};
/** "Plan three days from Saturday", but not "in three days". */
const LENGTH_OF_VISIT = new RegExp(`(?<!\\bin )(${COUNT})(?:[ -]days?\\b(?! from now| later)|天(?![之以]?后))`, "i");
const PLACES_A_DAY = 2;

export const cityRules = scripted(
  (script) => {
    const { text, saidBefore, attempt, today } = script;
    const hasTopic = (said: string) =>
      [ITINERARY, TIME, WEATHER, ...Object.values(KINDS)].some((topic) => topic.test(said));
    const hasDetails = citiesIn(text, today).length + datesIn(text, today).spans.length > 0;
    // A follow-up, such as "and in Paris?", keeps the last topic.
    const topic = (hasDetails ? [text, ...saidBefore] : [text]).find(hasTopic);
    if (topic === undefined) return undefined;
    if (ITINERARY.test(topic)) return itinerary(script);

    const kinds = Object.entries(KINDS).flatMap(([kind, words]) => (words.test(topic) ? kind : []));
    const parts = [
      TIME.test(topic) && kinds.length === 0 && attempt(() => timeNow(script)),
      WEATHER.test(topic) && attempt(() => weather(script)),
      kinds.length > 0 && attempt(() => places(script, kinds.join("|"))),
    ];
    return parts.filter(Boolean).join("\n\n");
  },
  {
    ...errorsInChinese,
    unknown_zone: "不知道这个地方的时区，请给出时区名，例如 Asia/Shanghai。",
    outside_china: "高德地图只有中国的地点。",
  },
);

function timeNow({ text, today, say, call }: Script): string {
  const weekday = (day: string) =>
    new Date(day).toLocaleDateString(say("en", "zh"), { weekday: "long", timeZone: "UTC" });
  const day = datesIn(text, today).spans[0]?.start ?? today;
  if (day !== today) return say(`That is ${weekday(day)}, ${day}.`, `那天是 ${day}，${weekday(day)}。`);
  const now = call(time, { timezone: ZONE.exec(text)?.[0] ?? citiesIn(text, today)[0] });
  const clock = now.time.slice(0, 5);
  return say(
    `It is ${clock} on ${now.weekday}, ${now.date}, in the time zone ${now.timezone}.`,
    `现在是 ${now.date} ${weekday(now.date)} ${clock}（时区 ${now.timezone}）。`,
  );
}

function weather(script: Script): string {
  const { text, today, say, call } = script;
  const [city = ""] = whichCities(script);
  const { spans } = datesIn(text, today);
  if (spans.some((span) => span?.start !== today || span.end !== today))
    return forecast(script, city, whichDays(script, "")).text;

  const units = /fahrenheit|华氏/i.test(text) ? "imperial" : "metric";
  const now = call(currentWeather, { city, units, lang: say("en", "zh") });
  const [degrees, credit] = [`${now.temperature}${now.temperature_unit}`, sourceLabel(say, now.source)];
  return say(
    `It is ${degrees} in ${now.place} now: ${now.condition} (${credit}).`,
    `${now.place}现在 ${degrees}，${now.condition}（${credit}）。`,
  );
}

function places(script: Script, types: string): string {
  const { say, call } = script;
  const [city = ""] = whichCities(script);
  const found = call(poi, { city, types });
  const [label, credit] = [cityLabel(script, city), sourceLabel(say, found.source)];
  if (found.places.length === 0)
    return say(`I found no such places in ${label} (${credit}).`, `没有找到${label}的这类地点（${credit}）。`);
  const lines = found.places.map(
    ({ name, name_zh, address }) => `- ${[say(name, name_zh), address].filter(Boolean).join(", ")}`,
  );
  return [say(`Places in ${label} (${credit}):`, `${label}的地点（${credit}）：`), ...lines].join("\n");
}

function itinerary(script: Script): string {
  const { say, call } = script;
  const [city = ""] = whichCities(script);
  const span = whichDays(script, say("Which days will you be there?", "请问是哪几天？"));
  const count = LENGTH_OF_VISIT.exec(script.text)?.[1];
  const visit = count ? { ...span, end: addDays(span.start, numberOf(count) - 1) } : span;
  const { text, days } = forecast(script, city, visit);
  const found = call(poi, { city, types: "sight" });
  const credit = sourceLabel(say, found.source);
  if (found.places.length === 0)
    return `${text}\n\n${say(`I found no sights to plan with (${credit}).`, `没有找到可安排的景点（${credit}）。`)}`;
  if (days.length === 0) return `${text}\n\n${places(script, "sight")}`;

  // The wettest day chooses first, and indoor places come first.
  const indoorsFirst = found.places.toSorted(
    (a, b) => Number(b.type.includes("indoors")) - Number(a.type.includes("indoors")),
  );
  const wettestFirst = days.toSorted((a, b) => (b.precipitation_mm ?? 0) - (a.precipitation_mm ?? 0));
  const lines = days.map((day) => {
    const first = wettestFirst.indexOf(day) * PLACES_A_DAY;
    const names = indoorsFirst.slice(first, first + PLACES_A_DAY).map(({ name, name_zh }) => say(name, name_zh));
    return say(
      `- ${day.date}: ${names.join(", then ") || "free"}`,
      `- ${day.date}：${names.join("，然后") || "自由活动"}`,
    );
  });
  return [text, "", say(`Plan (${credit}):`, `行程（${credit}）：`), ...lines].join("\n");
}
