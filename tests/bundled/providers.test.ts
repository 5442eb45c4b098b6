import { once } from "node:events";
import { createServer } from "node:http";
import { afterAll, beforeEach, describe, expect, test, vi } from "vitest";
import { flattenConfig } from "../../apps/launcher/config/flatten-config.ts";
import { bundledConfig } from "../../bundled/index.ts";
import { inDays, startBundledFleet } from "./bundled-fleet.ts";

const KEY = "secret-key-123";
/** By path: a body, or a function of the response that may give one. */
let replies = {};
let requests = [];
const server = createServer((request, response) => {
  const { pathname, searchParams } = new URL(request.url, "http://localhost");
  requests.push({ path: pathname, ...Object.fromEntries(searchParams) });
  const reply = replies[pathname];
  const body = typeof reply === "function" ? reply(response) : reply;
  if (body !== undefined) response.end(typeof body === "string" ? body : JSON.stringify(body));
});
await once(server.listen(0, "127.0.0.1"), "listening");
const base = `http://127.0.0.1:${server.address().port}`;
const status = (code, body) => (response) => ((response.statusCode = code), body);

const fleet = await startBundledFleet();
const { callTool } = fleet;
afterAll(async () => {
  vi.unstubAllEnvs();
  server.closeAllConnections();
  server.close();
  await fleet.stop();
});

function use(settings) {
  for (const [name, value] of Object.entries(settings)) vi.stubEnv(name, value);
}
beforeEach(async () => {
  vi.unstubAllEnvs();
  use({
    OPEN_METEO_BASE_URL: base,
    OPEN_METEO_GEOCODING_BASE_URL: base,
    OPENWEATHER_BASE_URL: `${base}/`,
    AMAP_BASE_URL: base,
  });
  [replies, requests] = [{}, []];
  await fleet.query(
    "delete from taskfleet_sample.weather_data where source <> 'sample data'; delete from taskfleet_sample.geocoded",
  );
});
const london = { city: "London", start_date: inDays(0), end_date: inDays(5) };

describe("Open-Meteo", () => {
  const daily = {
    time: [inDays(0), inDays(1), inDays(2)],
    weather_code: [61, 3, null],
    temperature_2m_max: [21.5, 19, null],
    temperature_2m_min: [12, 11, null],
    wind_speed_10m_max: [4.2, null, null],
    wind_direction_10m_dominant: [350, null, null],
    precipitation_sum: [3.1, 0, null],
  };
  beforeEach(() => use({ TASKFLEET_WEATHER: "open-meteo" }));

  test("fills the table, never mixes with sample rows, and is asked again only when they are stale", async () => {
    replies = { "/v1/forecast": { daily } };
    const first = await callTool("query_weather", london);
    expect(first).toMatchObject({
      source: "Open-Meteo",
      days: [
        { condition: "rain", high_c: 21.5, wind_direction: "N", precipitation_mm: 3.1, humidity_percent: null },
        { condition: "overcast", wind_speed_ms: null },
      ],
    });
    expect(await callTool("query_weather", london)).toEqual(first);
    expect(requests).toMatchObject([
      { latitude: "51.507", longitude: "-0.128", timezone: "auto", wind_speed_unit: "ms" },
    ]);

    await fleet.query("update taskfleet_sample.weather_data set fetched_at = now() - interval '61 minutes'");
    replies = { "/v1/forecast": { daily: { ...daily, temperature_2m_max: [25, 19, null] } } };
    expect((await callTool("query_weather", london)).days[0].high_c).toBe(25);

    use({ TASKFLEET_WEATHER: "sample" });
    expect((await callTool("query_weather", london)).days).toHaveLength(6);
  });

  test("geocodes another city once, by its region, and credits the source", async () => {
    const results = [
      { name: "Paris", latitude: 48.85, longitude: 2.35, country: "France" },
      { name: "Paris", latitude: 33.66, longitude: -95.55, admin1: "Texas", country: "United States" },
    ];
    replies = { "/v1/search": { results }, "/v1/forecast": { daily } };
    await fleet.ask("Weather in Paris, Texas today");
    expect((await fleet.ask("Weather in Paris, Texas today")).text).toMatch(
      /Paris, Texas, United States \(data from Open-Meteo\).*21.5/s,
    );
    expect(requests).toMatchObject([{ name: "paris" }, { latitude: "33.66" }]);
  });

  test("a reply with no results is an unknown city", async () => {
    replies = { "/v1/search": { generationtime_ms: 0.4 } };
    expect(await callTool("query_weather", { ...london, city: "瑞金市" })).toMatchObject({
      error: { code: "unknown_city" },
    });
    expect(requests).toMatchObject([{ name: "瑞金", language: "zh" }]);
  });

  test("the weather now", async () => {
    replies = { "/v1/forecast": { current: { weather_code: 95, temperature_2m: 30, wind_speed_10m: 10 } } };
    const now = await callTool("weather", { city: "北京", units: "imperial", lang: "zh-CN" });
    expect(now).toMatchObject({ place: "北京", condition: "雷雨", temperature: 86, wind_speed: 22.4 });
  });

  test("one fault is got over", async () => {
    replies = { "/v1/forecast": (response) => (requests.length === 1 ? status(503, "")(response) : { daily }) };
    expect((await callTool("query_weather", london)).days).toHaveLength(2);
  });

  test.each([
    ["a refusal", status(400, { error: true, reason: "Bad latitude" }), /HTTP 400 Bad latitude/, 1],
    ["an outage", status(502, "<html>"), /HTTP 502/, 2],
    ["a page", "<html>Sign in</html>", /not JSON/, 2],
    ["another form", { daily: { time: [] } }, /unexpected form at "daily.weather_code"/, 1],
    ["a cut connection", (response) => void response.destroy(), /UND_ERR_SOCKET/, 2],
  ])("%s that lasts fails the weather task", async (_, reply, message, tries) => {
    replies = { "/v1/forecast": reply };
    const task = await fleet.ask("London weather today", { agent: "weather" });
    expect(task).toMatchObject({
      state: "failed",
      error: { code: "weather_unavailable", message: expect.stringMatching(message) },
    });
    expect(requests).toHaveLength(tries);
  });

  test("silence is a timeout", async () => {
    use({ TASKFLEET_LOOKUP_TIMEOUT_MS: "50" });
    expect((await callTool("query_weather", london)).error.message).toBe("Open-Meteo failed: no reply within 50 ms");
  });
});

describe("OpenWeather", () => {
  beforeEach(() => use({ OPENWEATHER_API_KEY: KEY }));

  test("groups the steps into the city's own days, and drops a last day that is only a night", async () => {
    const localMidnight = Date.parse(`${inDays(1)}T00:00+08:00`) / 1000;
    const list = Array.from({ length: 11 }, (_, index) => ({
      dt: localMidnight + (index - 1) * 10_800,
      main: { temp: index, temp_min: index - 1, temp_max: index + 1, humidity: 50 },
      weather: [{ description: index === 4 ? "light rain" : "few clouds" }],
      wind: { speed: index, deg: 90 },
      ...(index === 4 && { rain: { "3h": 1.25 } }),
    }));
    replies = {
      "/geo/1.0/direct": [{ name: "Harbin", lat: 45.8, lon: 126.5, country: "CN" }],
      "/data/2.5/forecast": { list, city: { timezone: 28_800 } },
    };
    expect((await callTool("query_weather", { ...london, city: "哈尔滨" })).days).toMatchObject([
      { date: inDays(0), condition: "partly cloudy" },
      {
        date: inDays(1),
        condition: "rain",
        low_c: 0,
        high_c: 9,
        wind_speed_ms: 8,
        wind_direction: "E",
        precipitation_mm: 1.3,
      },
    ]);
    expect(requests).toMatchObject([
      { q: "哈尔滨", appid: KEY },
      { lat: "45.8", units: "metric", appid: KEY },
    ]);
  });

  test("the weather now, and an unknown city", async () => {
    const now = { weather: [{ description: "mist" }], main: { temp: 7.26, humidity: 90 }, wind: { speed: 2 } };
    replies = { "/data/2.5/weather": now, "/geo/1.0/direct": [] };
    expect(await callTool("weather", { city: "London" })).toMatchObject({
      source: "OpenWeather",
      condition: "fog",
      temperature: 7.3,
    });
    expect(await callTool("weather", { city: "a&appid=x" })).toMatchObject({ error: { code: "unknown_city" } });
    expect(requests.at(-1)).toMatchObject({ q: "a&appid=x", appid: KEY });
  });

  test("a key that the provider quotes reaches neither the task nor its events", async () => {
    replies = { "/data/2.5/forecast": status(401, { cod: "401", message: `Invalid API key ${KEY}` }) };
    const task = await fleet.ask("London weather today");
    expect(task.error.message).toBe("OpenWeather failed: HTTP 401 Invalid API key [key]");
    expect(JSON.stringify(await fleet.events(task))).not.toContain(KEY);
  });
});

describe("AMap", () => {
  const ok = { status: "1", infocode: "10000", info: "OK" };
  const geocodes = { ...ok, count: "1", geocodes: [{ location: "121.473701,31.230416", district: [] }] };
  const pois = [{ name: "外滩", type: "风景名胜", address: [], tel: [], location: "121.49,31.24", distance: "1800" }];
  beforeEach(() => use({ AMAP_API_KEY: KEY }));

  test("geocodes the city, and reads numbers as strings and empty texts as lists", async () => {
    replies = { "/v3/geocode/geo": geocodes, "/v3/place/around": { ...ok, count: "1", pois } };
    expect(await callTool("poi", { city: "shanghai", types: "sight|140100", limit: 5 })).toMatchObject({
      source: "AMap",
      places: [{ name: "外滩", address: null, lat: 31.24, lon: 121.49, distance_m: 1800 }],
    });
    expect(requests).toMatchObject([
      { address: "上海", key: KEY },
      { location: "121.473701,31.230416", types: "110000|140100", radius: "20000", offset: "5" },
    ]);
  });

  test("a point goes longitude first, with six decimals", async () => {
    replies = { "/v3/place/around": { ...ok, pois: [] } };
    await callTool("poi", { lat: 31.123456789, lon: 121.5 });
    expect(requests).toMatchObject([{ location: "121.500000,31.123457" }]);
  });

  test.each([
    ["INVALID_USER_KEY", "10001", 1],
    ["DAILY_QUERY_OVER_LIMIT", "10003", 1],
    ["CUQPS_HAS_EXCEEDED_THE_LIMIT", "10021", 2],
  ])("%s comes with a 200, and is an error", async (info, infocode, tries) => {
    replies = { "/v3/geocode/geo": { status: "0", info, infocode } };
    expect((await callTool("poi", { city: "上海" })).error.message).toBe(`AMap failed: ${info} ${infocode}`);
    expect(requests).toHaveLength(tries);
  });

  test.each([
    ["无名之地", "unknown_city"],
    ["London", "outside_china"],
  ])("%s is %s", async (city, code) => {
    replies = { "/v3/geocode/geo": { ...ok, count: "0", geocodes: [] } };
    expect(await callTool("poi", { city })).toMatchObject({ error: { code } });
  });
});

test.each([
  [{ TASKFLEET_WEATHER: "metoffice" }, "TASKFLEET_WEATHER must be sample, open-meteo or openweather"],
  [{ TASKFLEET_WEATHER: "OpenWeather" }, "OPENWEATHER_API_KEY must be set"],
  [{ AMAP_BASE_URL: "restapi.amap.com" }, "AMAP_BASE_URL must be an http"],
  [{ TASKFLEET_LOOKUP_TIMEOUT_MS: "5s" }, "TASKFLEET_LOOKUP_TIMEOUT_MS must be a whole number"],
])("%j stops the start", (settings, message) => {
  use(settings);
  expect(() => flattenConfig(bundledConfig)).toThrow(
    expect.objectContaining({ name: "SetupError", message: expect.stringContaining(message) }),
  );
});
