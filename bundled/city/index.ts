import { defineConfig, type InstructedAgent } from "../../sdk/index.ts";
import { comingDays } from "../places/days.ts";
import { weatherConfig } from "../weather/index.ts";
import { currentWeather, queryWeather } from "../weather/tools.ts";
import { cityRules, placeWords } from "./offline.ts";
import { poi } from "./poi.ts";
import { migrations, sampleData } from "./tables.ts";
import { time } from "./time.ts";

/** Typed by its form, so that a config can copy it with other limits. */
export const city: InstructedAgent = {
  name: "city",
  description:
    "Tells the time and date, and the weather right now. Finds sights, restaurants and shops, and plans a visit.",
  examples: [
    "What time is it in Tokyo at the moment?",
    "北京现在气温多少度？",
    "我周末去上海，帮我看看天气，根据这个以及逛景点，两天行程怎么安排？",
    "Plan a weekend of sightseeing in London around the weather",
    "What is the current temperature in Paris?",
    "Recommend somewhere to eat in New York",
    "Which day of the week is today, Monday or Tuesday?",
    "What day does the 20th fall on, and which month and year is it?",
    "Where is the nearest good coffee shop?",
    "Suggest a place for dinner or lunch near the centre",
    "Find things to do and places to visit in Beijing",
    "Where can I buy souvenirs in this area?",
    "Which places round here serve breakfast?",
    "纽约那边现在几点钟",
    "后天是几月几号，星期几",
    "上海哪里有好吃的餐厅，人均不要太贵",
    "推荐北京值得游玩的景点",
    "附近哪里可以买东西",
  ],
  tags: `time, date, clock, timezone, what day, which day, what year, what month, itinerary,
    nearby, nearest, closest, good place, best place,
    时间, 几点, 日期, 几号, 时区, 周几, 星期几, 哪一天, 行程, 附近, 周边, 周围`
    .split(/,\s+/)
    .concat(...Object.values(placeWords)),
  tools: [time, currentWeather, queryWeather, poi],
  skills: [new URL("skills", import.meta.url)],
  maxToolCalls: 3,
  argumentRetries: 1,
  instructions: ({
    today,
  }) => `You are a city guide. Take every fact from your tools, and call those that you need together.
Use weather for now, and query_weather for other days. If you lack the city, ask with ask_user.
If a tool fails, say what is missing. Name each source, and call sample data sample data. Answer in the user's language.
${comingDays(today)}`,
  offline: cityRules,
};

export const cityConfig = defineConfig({ agents: [city], migrations, sampleData, include: [weatherConfig] });
