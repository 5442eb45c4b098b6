import { expect, test } from "vitest";
import { datesIn } from "../../bundled/offline/dates.ts";
import { isChinese } from "../../bundled/offline/language.ts";
import { citiesIn } from "../../bundled/offline/places.ts";
import { knownCity } from "../../bundled/places/cities.ts";
import { comingDays } from "../../bundled/places/days.ts";

const wednesday = "2025-07-23";
const read = (text, today = wednesday) =>
  datesIn(text, today)
    .spans.map((span) => (span ? [...new Set([span.start, span.end])].join("..").replaceAll("2025-", "") : "?"))
    .join(" ");

test.each([
  ...[
    "2025-07-30",
    "2025/7/30",
    "2025.7.30",
    "2025年7月30日",
    "7月30日",
    "七月三十号",
    "July 30th",
    "30 jul",
    "the 30th of July",
    "7/30",
    "30/7",
    "the 30th",
    "30号",
    "下周三",
    "in 7 days",
    "7天后",
  ].map((text) => [text, "07-30"]),
  ["明天", "07-24"],
  ["后天下午", "07-25"],
  ["the day after tomorrow", "07-25"],
  ["tomorrow at 5pm", "07-24"],
  ["未来5天", "07-23..07-27"],
  ["未来十二天", "07-23..08-03"],
  ["the next three days", "07-23..07-25"],
  ["over the next few days", "07-23..07-25"],
  ["on the day of the match", ""],
  ["周末", "07-26..07-27"],
  ["next weekend", "08-02..08-03"],
  ["this week", "07-23..07-27"],
  ["下周天气", "07-28..08-03"],
  ["周一", "07-28"],
  ["下周日", "08-03"],
  ["Friday", "07-25"],
  ["next Friday", "08-01"],
  ["Tuesday next week", "07-29"],
  ["from Monday to Friday", "07-28 08-01"],
  ["8月3日到5日", "08-03 08-05"],
  ["August 3-5", "08-03..08-05"],
  ["July 30 to July 28", "07-30 07-28"],
  ["July 21", "07-21"],
  ["January 2", "2026-01-02"],
  ["the 9th of this month", "07-09"],
  ["31st of next month", "08-31"],
  ["Aug. the 8th", "08-08"],
  ["september the third", "09-03"],
  ["ten days from now", "08-02"],
  ["3 weeks from now", "08-13"],
  ["forty one days from now", "?"],
  ["two years from now", "?"],
  ["this evening", "07-23"],
  ["四天之内", "07-23..07-26"],
  ["当前位置，明天", "07-24"],
  ["8/8", "08-08"],
  ["03/04", "?"],
  ["3.4.2026", "?"],
  ["2025-02-30", "?"],
  ["in September", "?"],
  ["May I see the sun for 3 days at 5pm?", ""],
  ["两天行程，2号线", ""],
])("%s is %s", (text, expected) => {
  expect(read(text)).toBe(expected);
});

test("on a Sunday the weekend is what is left of it, and next week begins tomorrow", () => {
  expect([read("周末", "2025-07-27"), read("下周一", "2025-07-27")]).toEqual(["07-27", "07-28"]);
});

test.each([
  ["北京市", "Beijing"],
  [" ｂｅｉｊｉｎｇ ", "Beijing"],
  ["中国北京", "Beijing"],
  ["NYC", "New York"],
  ["new york city, ny", "New York"],
  ["Xi’an", "Xi'an"],
  ["London, Ontario", undefined],
  ["New London", undefined],
])("the city %j is %s", (typed, name) => {
  expect(knownCity(typed)?.name).toBe(name);
});

test.each([
  ["rain in nyc tomorrow?", ["New York"]],
  ["Forecast for London, UK on Friday", ["London"]],
  ["in Paris, Berlin and Tokyo", ["Paris", "Berlin", "Tokyo"]],
  ["How warm is it in Paris, Texas", ["Paris, Texas"]],
  ["Is it windy in La Paz", ["La Paz"]],
  ["Any fog at St. Ives?", ["St. Ives"]],
  ["Is it hot in Rio de Janeiro", ["Rio de Janeiro"]],
  ["Give me the New London forecast", ["New London"]],
  ["We walk to Mass. Will it rain in Cork?", ["Cork"]],
  ["sunshine in oslo tomorrow", ["oslo"]],
  ["明天哈尔滨的天气", ["哈尔滨"]],
  ["查询上海市天气", ["Shanghai"]],
  ["rain in the morning in March?", []],
  ["今天天气如何", []],
])("the cities of %j are %j", (text, names) => {
  expect(citiesIn(text, wednesday)).toEqual(names);
});

test.each([
  ["获取ID 1的客户信息", true],
  ["NYC天气", true],
  ["Change my name to 张三", false],
])("%s is Chinese: %s", (text, expected) => {
  expect(isChinese(text)).toBe(expected);
});

test("a prompt is given the coming days, across a year's end", () => {
  expect(comingDays("2025-12-30")).toMatch(/^Tomorrow \S+ is 2025-12-31\..* is 2026-01-01\..*Tuesday is 2026-01-06\.$/);
});

test("a length of time is no date, on any day of the week", () => {
  for (let day = 21; day <= 27; day++) {
    const today = `2025-07-${day}`;
    expect(read("I'm there this weekend. Plan two days", today)).toEqual(read("this weekend", today));
  }
  expect(read("in two days")).toEqual(read("2025-07-25"));
});
