import { datesIn, whichDays, type Span } from "../offline/dates.ts";
import type { Say } from "../offline/language.ts";
import { citiesIn, cityLabel, whichCities } from "../offline/places.ts";
import { readable, scripted, type Script } from "../offline/script.ts";
import { daysBetween } from "../places/days.ts";
import { conditionsInChinese, type DayWeather } from "./sources/source.ts";
import { queryWeather } from "./tools.ts";

const MAX_CITIES = 3;

export const WEATHER =
  /weather|forecast|temperature|\b(rain|snow|sun|wind|cloud|hot|cold|warm|humid)|天气|气温|温度|多少度|[雨雪晴风冷热]/i;
export const errorsInChinese = {
  unknown_city: "没有找到这个城市。",
  bad_range: "结束日期早于开始日期，请检查日期范围。",
};
const winds = { N: "北", NE: "东北", E: "东", SE: "东南", S: "南", SW: "西南", W: "西", NW: "西北" };
const inChinese: Record<string, string | undefined> = { ...conditionsInChinese, ...winds };

export const weatherRules = scripted((script) => {
  const { text, today, say } = script;
  const hasDetails = citiesIn(text, today).length + datesIn(text, today).spans.length > 0;
  if (!WEATHER.test(text) && !hasDetails && !script.handedOver) return undefined;
  const names = whichCities(script);
  if (names.length > MAX_CITIES)
    return say(`Ask about ${MAX_CITIES} cities at most.`, `一次最多查询 ${MAX_CITIES} 个城市。`);
  const question = say("For which day?", "请问是哪一天？");
  // The day may have come with the city, as in "London tomorrow".
  const withCity = script.answers
    .filter((each) => each.question !== question)
    .map(({ answer }) => readable(answer.text));
  const span = whichDays({ ...script, saidBefore: [...withCity, ...script.saidBefore] }, question);
  return names.map((city) => forecast(script, city, span).text).join("\n\n");
}, errorsInChinese);

export function forecast(script: Script, name: string, { start, end }: Span): { text: string; days: DayWeather[] } {
  const { say, call } = script;
  const { city, source, days } = call(queryWeather, { city: name, start_date: start, end_date: end });
  const [label, credit] = [cityLabel(script, city), sourceLabel(say, source)];
  if (days.length === 0) {
    const range = start === end ? start : say(`${start} to ${end}`, `${start} 至 ${end}`);
    return {
      days,
      text: say(
        `There is no weather for ${label} on ${range} (${credit}).`,
        `没有${label} ${range} 的天气数据（${credit}）。`,
      ),
    };
  }
  const lines = [
    say(`Weather in ${label} (${credit}):`, `${label}天气（${credit}）：`),
    ...days.map((day) => dayLine(say, day)),
  ];
  if (days.length <= daysBetween(start, end))
    lines.push(say("There is no data for the other days.", "其余日期没有数据。"));
  return { days, text: lines.join("\n") };
}

export function sourceLabel(say: Say, source: string): string {
  return source === "sample data" ? say(source, "示例数据") : say(`data from ${source}`, `数据来自 ${source}`);
}

function dayLine(say: Say, day: DayWeather): string {
  const {
    date,
    condition,
    low_c,
    high_c,
    humidity_percent: humidity,
    wind_speed_ms: wind,
    precipitation_mm: fall,
  } = day;
  const from = day.wind_direction ?? "";
  const parts = [
    say(`- ${date}: ${condition}`, `- ${date}：${inChinese[condition] ?? condition}`),
    say(`${low_c} to ${high_c}°C`, `${low_c}～${high_c}°C`),
    humidity !== null && say(`humidity ${humidity}%`, `湿度 ${humidity}%`),
    wind !== null && say(`wind ${wind} m/s ${from}`.trim(), `${inChinese[from] ?? ""}风 ${wind} m/s`),
    fall !== null && say(`precipitation ${fall} mm`, `降水 ${fall} mm`),
  ];
  return parts.filter(Boolean).join(say(", ", "，"));
}
