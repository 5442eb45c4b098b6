import { defineAgent, defineConfig, TaskError } from "../../sdk/index.ts";
import { providerSettings } from "../outside/settings.ts";
import { cities } from "../places/cities.ts";
import { comingDays } from "../places/days.ts";
import { migrations, refresh } from "./cache.ts";
import { weatherRules } from "./offline.ts";
import { sampleWeather } from "./sources/sample.ts";
import { queryWeather } from "./tools.ts";

const BROKEN = ["provider_error", "timeout", "tool_error"];

export const weather = defineAgent({
  name: "weather",
  description: "Gives a city's weather forecast for a day or a range of days.",
  examples: [
    "What is the weather in London tomorrow?",
    "北京 2025-07-30 天气",
    "上海未来5天",
    "今天天气如何",
    "Will it rain in New York next Friday?",
    "Paris forecast for the weekend",
    "Will it be cold outside in Berlin, or do I leave my coat at home?",
    "杭州后天会不会下雨，要带伞吗",
    "出门冷不冷，该穿外套还是短袖",
  ],
  tags: `weather, forecast, temperature, degrees, climate, outside, rain, snow, sunny, cloudy, windy, storm, fog, humidity, hot, cold, warm,
    umbrella, jacket, wear, 天气, 预报, 温度, 气温, 雨, 雪, 晴, 阴天, 多云, 刮风, 台风, 雾, 冷, 炎热, 湿度, 伞, 穿, 戴, 外套, 外面`.split(
    /,\s+/,
  ),
  tools: [queryWeather],
  instructions: ({ today }) => `You report the weather from query_weather, and from nothing else.
You need a city and a date. If either is missing, or a date such as 03/04 can be read two ways, ask with ask_user.
If there are no days, say so. Name the source, and call sample data sample data. Answer in the user's language.
${comingDays(today)}`,
  onToolError({ code, message }) {
    if (BROKEN.includes(code)) throw new TaskError(message, { code: "weather_unavailable" });
  },
  offline: weatherRules,
});

export const weatherConfig = defineConfig({
  agents: [weather],
  migrations,
  check: () => void providerSettings(),
  async sampleData(db) {
    for (const city of cities) await refresh(db, sampleWeather, city);
  },
});
