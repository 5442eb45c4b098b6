import { afterAll, describe, expect, test } from "vitest";
import { startScriptedOpenAi } from "../support/scripted-openai.ts";
import { call, inDays, inTurn, lastResult, routeTo, startBundledFleet } from "./bundled-fleet.ts";

const model = await startScriptedOpenAi();
const [offline, hosted] = await Promise.all([startBundledFleet(), startBundledFleet({ model })]);
afterAll(() => Promise.all([offline.stop(), hosted.stop(), model.stop()]));

const ITINERARY = "我周末去上海，帮我看看天气，根据这个以及逛景点，两天行程怎么安排？";
const datesOf = (text) => [...text.matchAll(/^- ([\d-]{10})/gm)].map(([, date]) => date);

describe.each(["router", "directly"])("offline, %s", (way) => {
  const ask = (agent, text) => offline.ask(text, way === "router" ? {} : { agent });

  test("a day with no rows is said to have none", async () => {
    const task = await ask("weather", "北京 2025-07-30 天气");
    expect(task).toMatchObject({ state: "completed", text: "没有北京 2025-07-30 的天气数据（示例数据）。" });
  });

  test.each([
    ["Any bakeries in London?", "Borough Market"],
    ["A famous landmark in London", "Tower of London"],
    ["I need groceries in London", "Oxford Street"],
    ["北京有哪些店铺", "王府井"],
    ["北京有什么好吃的", "簋街"],
  ])("a word for a kind of place finds that kind: %s", async (text, place) => {
    expect((await ask("city", text)).text).toContain(place);
  });

  test("the next five days", async () => {
    expect(datesOf((await ask("weather", "上海未来5天")).text)).toEqual([0, 1, 2, 3, 4].map(inDays));
  });

  test("a question with no city pauses, and takes 北京", async () => {
    const task = await ask("weather", "今天天气如何");
    expect(task).toMatchObject({ state: "input-required", text: "请问是哪个城市？" });
    const [row] = await offline.query(
      "select * from taskfleet_sample.weather_data where city_zh = '北京' and date = $1",
      [inDays(0)],
    );
    const done = await offline.answer(task, "北京");
    expect(done).toMatchObject({ state: "completed", text: expect.stringContaining(`${row.low_c}～${row.high_c}°C`) });
  });

  test("the temperature now", async () => {
    const task = await ask("city", "北京现在气温多少度？");
    expect(task.text).toMatch(/^北京现在 -?\d+°C，.*示例数据/);
    expect((await offline.steps(task)).at(-1)).toBe("city calls weather");
  });

  test("an itinerary", async () => {
    const task = await ask("city", ITINERARY);
    expect(task.text).toMatch(/上海天气.*行程.*上海博物馆/s);
    expect((await offline.steps(task)).slice(-2)).toEqual(["city calls query_weather", "city calls poi"]);
  });
});

describe("offline", () => {
  const { ask, answer } = offline;

  test("typed forms give the clean form's answer", async () => {
    const day = inDays(2);
    const [year, month, date] = day.split("-").map(Number);
    const wide = day.replaceAll(/./g, (each) => String.fromCharCode(each.charCodeAt(0) + 0xfee0));
    const forms = [
      `北京 ${day} 天气`,
      `北京市${month}月${date}日天气`,
      `beijing ${year}/${month}/${date} 天气`,
      `北京　${wide}　天气`,
    ];
    const texts = await Promise.all(forms.map(async (text) => (await ask(text)).text));
    expect(datesOf(texts[0])).toEqual([day]);
    expect(new Set(texts).size).toBe(1);
  });

  test("questions take several turns, and earlier answers are kept", async () => {
    const task = await ask("Give me a forecast");
    expect((await answer(task, "NYC")).text).toBe("For which day?");
    expect((await answer(task, "03/04")).state).toBe("input-required");
    expect((await answer(task, "tomorrow")).text).toMatch(new RegExp(`New York.*${inDays(1)}`, "s"));
  });

  test.each([
    ["Weather in London on 03/04", "input-required", /Which date/],
    ["Weather in Atlantis tomorrow", "completed", /do not know a city called "Atlantis"/],
    [`Weather in London from ${inDays(3)} to ${inDays(1)}`, "completed", /ends .* before it starts/],
    [`Weather in London from ${inDays(14)} to ${inDays(20)}`, "completed", /no data for the other days/],
    ["Where can I eat in New York?", "completed", /sample data.*\n- Chelsea Market$/],
    ["What time is it in Atlantis?", "completed", /do not know the time zone/],
  ])("%s", async (text, state, reply) => {
    expect(await ask(text)).toMatchObject({ state, text: expect.stringMatching(reply) });
  });

  test("today is the task's own", async () => {
    const [ahead, behind] = await Promise.all(
      ["Pacific/Kiritimati", "Pacific/Pago_Pago"].map(async (timezone) => {
        const [date] = datesOf((await ask("London weather today", { metadata: { timezone } })).text);
        expect((await ask("Tell me the time and date", { metadata: { timezone } })).text).toContain(date);
        return date;
      }),
    );
    expect(ahead > behind).toBe(true);
  });

  test("sample rows that were loaded long ago are brought up to date", async () => {
    await offline.query(
      "update taskfleet_sample.weather_data set date = date - 90, fetched_at = now() - interval '90 days' where city = 'Tokyo'",
    );
    expect(datesOf((await ask("Tokyo weather tomorrow")).text)).toEqual([inDays(1)]);
  });

  test("the tools take a point, units and a radius", async () => {
    const point = { lat: 51.51, lon: -0.13 };
    const [metric, imperial] = await Promise.all(
      ["metric", "imperial"].map((units) => offline.callTool("weather", { ...point, units })),
    );
    expect(imperial.temperature).toBeCloseTo(metric.temperature * 1.8 + 32);
    const { places } = await offline.callTool("poi", { ...point, types: "sight", radius_m: 1500 });
    expect(places.map(({ name }) => name)).toEqual(["National Gallery", "British Museum"]);
    expect(await offline.callTool("poi", { city: "London", keyword: "%' or 1=1 --" })).toMatchObject({ places: [] });
    expect(await offline.callTool("poi", { lat: 51.5 })).toMatchObject({ error: { code: "invalid_arguments" } });
  });
});

describe.each(["router", "directly"])("on a model, %s", (way) => {
  function ask(agent, text, ...replies) {
    model.script(inTurn(...(way === "router" ? [routeTo(agent)] : []), ...replies));
    return hosted.ask(text, way === "router" ? {} : { agent });
  }
  const dayCount = (request) => `${lastResult(request).city}: ${lastResult(request).days.length}`;

  test.each([
    ["北京 2025-07-30 天气", { city: "北京", start_date: "2025/7/30" }, "Beijing: 0"],
    ["上海未来5天", { city: "上海市", start_date: inDays(0), end_date: inDays(4) }, "Shanghai: 5"],
  ])("%s", async (text, given, reply) => {
    expect(await ask("weather", text, call("query_weather", given), dayCount)).toMatchObject({
      state: "completed",
      text: reply,
    });
    expect(model.requests.at(-1).system).toContain(inDays(0));
  });

  test("a question with no city pauses, and takes 北京", async () => {
    const query = (request) => call("query_weather", { city: lastResult(request).text, start_date: inDays(0) });
    const task = await ask("weather", "今天天气如何", call("ask_user", { question: "哪个城市？" }), query, dayCount);
    expect(task).toMatchObject({ state: "input-required", text: "哪个城市？" });
    expect((await hosted.answer(task, "北京")).text).toBe("Beijing: 1");
  });

  test("the temperature now", async () => {
    const task = await ask(
      "city",
      "北京现在气温多少度？",
      call("weather", { city: "北京", lang: "zh" }),
      (request) => lastResult(request).place,
    );
    expect(task.text).toBe("北京");
  });

  test("an itinerary loads its skill, which is not one of the three calls", async () => {
    const calls = [
      { name: "time" },
      { name: "query_weather", arguments: { city: "上海", start_date: inDays(1) } },
      { name: "poi", arguments: { city: "上海", types: "景点" } },
      { name: "weather", arguments: { city: "上海" } },
    ];
    const task = await ask("city", ITINERARY, call("load_skill", { name: "itinerary" }), { calls }, ({ results }) =>
      results.join("\n"),
    );
    expect(task.text).toMatch(/Planning an itinerary.*weekday.*high_c.*外滩.*Error: A request may make 3 tool calls/s);
    expect(task.usage.toolCalls).toBe(3);
  });
});

test.each([
  [1, "completed"],
  [2, "failed"],
])("city, after invalid arguments %i times, is %s", async (times, state) => {
  const invalid = Array.from({ length: times }, () => call("weather", { lat: 200, lon: 0 }));
  model.script(inTurn(...invalid, call("weather", { city: "Paris" }), "Mild."));
  expect(await hosted.ask("Paris now?", { agent: "city" })).toMatchObject({ state });
});

describe("/v1/ask", () => {
  async function post(body, headers = {}) {
    const request = {
      method: "POST",
      headers: { "content-type": "application/json", ...headers },
      body: JSON.stringify(body),
    };
    const response = await fetch(`${offline.url}/v1/ask`, request);
    return { status: response.status, ...(await response.json()) };
  }

  test("gives the answer and its tool calls, under the caller's trace id", async () => {
    const reply = await post({ query: "北京现在气温多少度？" }, { "x-trace-id": "trace-7" });
    const calls = [
      { name: "weather", arguments: { city: "Beijing" }, ok: true, output: { place: "北京" }, error: null },
    ];
    expect(reply).toMatchObject({ state: "completed", trace_id: "trace-7", tool_calls: calls });
    expect(await offline.client.get(reply.task_id)).toMatchObject({ traceId: "trace-7", text: reply.answer });
  });

  test("asks, takes the answer, and keeps the conversation", async () => {
    const conversation_id = "visit-1";
    const { task_id, state } = await post({ query: "Which sights are there?", conversation_id });
    expect(state).toBe("input-required");
    expect(await post({ query: "Atlantis", task_id })).toMatchObject({
      tool_calls: [{ ok: false, output: null, error: expect.stringContaining("Atlantis") }],
    });
    expect((await post({ query: "and in London?", conversation_id })).answer).toContain("British Museum");
  });

  test.each([
    [{ query: " " }, {}],
    [{}, {}],
    [{ query: "Time?" }, { "x-trace-id": "x".repeat(200) }],
  ])("refuses %j", async (body, headers) => {
    expect(await post(body, headers)).toMatchObject({ status: 400, error: { code: "invalid_request" } });
  });
});

test.each([
  [`Plan three days in Shanghai starting ${inDays(2)}`, [2, 3, 4]],
  [`${inDays(2)} 去上海，两天行程怎么安排`, [2, 3]],
  ["Plan my visit to Shanghai in three days", [3]],
])("the days of a plan: %s", async (request, days) => {
  const { text } = await offline.ask(request, { agent: "city" });
  expect(text.split(/Plan \(|行程（/)[1].match(/\d{4}-\d\d-\d\d/g)).toEqual(days.map(inDays));
});

test("a day that comes with the city is not asked for", async () => {
  const task = await offline.answer(await offline.ask("What is the weather?", { agent: "weather" }), "London tomorrow");
  expect(task).toMatchObject({ state: "completed", text: expect.stringContaining(inDays(1)) });
});
