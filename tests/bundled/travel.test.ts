import { afterAll, beforeEach, describe, expect, test } from "vitest";
import { startScriptedOpenAi } from "../support/scripted-openai.ts";
import { call, inDays, inTurn, lastResult, routeTo, startBundledFleet } from "./bundled-fleet.ts";

const model = await startScriptedOpenAi();
const [offline, hosted] = await Promise.all([startBundledFleet({ concurrency: 1 }), startBundledFleet({ model })]);
afterAll(() => Promise.all([offline.stop(), hosted.stop(), model.stop()]));

const TRIP = "帮我预订从北京到上海的航班，并预订如家酒店";
const day = inDays(3);
const clear = (fleet) => fleet.query("delete from taskfleet_sample.bookings; delete from taskfleet_sample.inventory");
const bookings = (fleet) =>
  fleet.query(
    "select reference, item, first_day::text, last_day::text, quantity, status from taskfleet_sample.bookings order by created_at",
  );
const sellOut = (items, on) =>
  offline.query("insert into taskfleet_sample.inventory select unnest($1::text[]), $2, 0", [items, on]);
const childrenOf = async (fleet, { id }) =>
  (await fleet.client.list({ parentId: id })).items.map(({ agent }) => agent).toSorted();

describe("offline", () => {
  const { ask, answer, steps, callTool } = offline;
  beforeEach(() => clear(offline));

  test.each(["router", "travel"])("sent to %s, a trip asks for its date and becomes two child tasks", async (agent) => {
    const asked = await ask(TRIP, { agent });
    expect(asked).toMatchObject({ agent: "travel", state: "input-required", text: "请问是哪一天？" });
    const task = await answer(asked, day);
    const booked = await bookings(offline);
    expect(booked).toMatchObject([
      { item: "TF121", first_day: day },
      { item: "H21", first_day: day, last_day: day },
    ]);
    for (const { reference } of booked) expect(task.text).toContain(reference);
    expect(await childrenOf(offline, task)).toEqual(["flights", "hotels"]);
  });

  test.each([
    ["flights", "hotels"],
    ["hotels", "flights"],
  ])("sent to %s, it is one task that changes hands, and asks once", async (agent, other) => {
    const task = await answer(await ask(TRIP, { agent }), day);
    expect(task).toMatchObject({ state: "completed", agent: other, text: expect.stringMatching(/FL-.*HT-|HT-.*FL-/s) });
    expect((await bookings(offline)).map(({ item }) => item).toSorted()).toEqual(["H21", "TF121"]);
    expect(await steps(task)).toContain(`${agent} hands to ${other}`);
    expect(await childrenOf(offline, task)).toEqual([]);
  });

  test("reads the numbers of people, rooms and nights, and the hotel's name", async () => {
    await ask(
      `Book a flight from london to NYC on ${day} for two people, and 2 rooms at the Grand Hotel for three nights`,
    );
    expect(await bookings(offline)).toMatchObject([
      { item: "TF671", quantity: 2 },
      { item: "H73", quantity: 2, first_day: day, last_day: inDays(5) },
    ]);
  });

  test("each missing value is a question, and the answers add up", async () => {
    let task = await ask("Book me a flight");
    for (const text of ["beijing", "成都市", "03/04", day]) task = await answer(task, text);
    expect(await bookings(offline)).toMatchObject([{ item: "TF151", first_day: day }]);
  });

  test("says which part failed and what is booked", async () => {
    await sellOut(["TF121", "TF122"], day);
    const task = await ask(`Book a flight from Beijing to Shanghai on ${day} and a hotel`);
    expect(task.text).toMatch(/^Flight: Every flight .* is sold out.*\nHotel: Booked .* HT-/);
    expect(await bookings(offline)).toMatchObject([{ item: "H21" }]);
  });

  test("a question about a booking neither repeats nor cancels it", async () => {
    const { contextId, text } = await ask(`Book a flight from Beijing to Shanghai on ${day}`, { agent: "flights" });
    const [reference] = /FL-\w+/.exec(text);
    const before = await bookings(offline);
    for (const question of ["Did you book my flight?", "我的航班订好了吗", `Can I still cancel ${reference}?`]) {
      expect((await ask(question, { agent: "flights", contextId })).text).not.toMatch(/Booked|已预订|is canceled/);
    }
    expect(await bookings(offline)).toEqual(before);
  });

  test("a flight with too few seats is not called sold out", async () => {
    await offline.query("insert into taskfleet_sample.inventory values ('TF121', $1, 2), ('TF122', $1, 0)", [day]);
    expect((await ask(`Book 3 seats on a flight from Beijing to Shanghai on ${day}`)).text).toMatch(/has 3 seats left/);
    expect((await ask(`预订 ${day} 从北京到上海的航班，3 人`)).text).toMatch(/余座均不足 3 个/);
    expect(await bookings(offline)).toEqual([]);
  });

  test.each([
    [`Find flights from Beijing to Shanghai on ${day}`, /TF121 at 08:30.*10 seats left/],
    [`How much is it to book a hotel in London on ${day}?`, /Home Inn, ¥260/],
    [`Book a flight from Beijing to Atlantis on ${day}`, /do not know a city called "Atlantis"/],
    [`Book a flight from Beijing to Paris on ${day}`, /There is no flight/],
    [`Book a flight from Beijing to Shanghai on ${inDays(-2)}`, /is in the past/],
    [`Book a flight from Beijing to Shanghai on ${day}, returning on ${inDays(1)}`, /return is before the departure/],
    [`Book a hotel in Beijing from ${day} to ${inDays(1)}`, /ends .* before it starts/],
    [`Book a room at the Ritz in London on ${day}`, /found no Ritz, so no hotel is booked/],
    [`预订${day}上海的希尔顿酒店`, /没有找到希尔顿酒店/],
  ])("books nothing for: %s", async (text, reply) => {
    expect(await ask(text)).toMatchObject({ state: "completed", text: expect.stringMatching(reply) });
    expect(await bookings(offline)).toEqual([]);
  });

  test.each([
    [`Book a round trip flight from Beijing to Shanghai on ${day}`, "On which date do you return?", inDays(5)],
    [`Book a flight from Beijing to Shanghai. I must be back by ${inDays(5)}`, "For which date?", day],
    [`预订${day}从北京到上海的往返机票`, "请问哪一天返程？", inDays(5)],
  ])("a round trip asks for the date that it lacks, and books both ways: %s", async (text, question, reply) => {
    const asked = await ask(text);
    expect(asked).toMatchObject({ state: "input-required", text: question });
    await answer(asked, reply);
    expect(await bookings(offline)).toMatchObject([{ item: "TF121", first_day: day }, { first_day: inDays(5) }]);
  });

  test("a round trip with a hotel stays until the return, and with a full flight books neither way", async () => {
    const request = `Book a flight from Shanghai to Beijing on ${day}, returning on ${inDays(5)}`;
    await ask(`${request}, and a hotel`, { agent: "travel" });
    expect(await bookings(offline)).toMatchObject([
      { first_day: day },
      { item: "TF121", first_day: inDays(5) },
      { first_day: day, last_day: inDays(4) },
    ]);
    await clear(offline);
    await sellOut(["TF121", "TF122"], inDays(5));
    expect((await ask(request)).text).toMatch(/Every flight from Beijing .* is sold out/);
    expect(await bookings(offline)).toEqual([]);
  });

  test.each([
    ["Book a flight from Beijing to Shanghai next week", "On which day of those?"],
    [`Book a flight from Beijing back to Shanghai on ${day}`, "For which date?"],
  ])("a date is not guessed for: %s", async (text, question) => {
    expect(await ask(text)).toMatchObject({ state: "input-required", text: question });
  });

  test("200 bookings at once for 10 seats make 10", async () => {
    const results = await Promise.all(
      Array.from({ length: 200 }, () => callTool("book_flight", { flight_id: "TF121", date: day })),
    );
    expect(results.filter(({ error }) => error?.code === "sold_out")).toHaveLength(190);
    expect(await bookings(offline)).toHaveLength(10);
  });

  test("a stay with one full night takes none of the others", async () => {
    await sellOut(["H11"], inDays(4));
    expect(await callTool("book_hotel", { hotel_id: "H11", check_in: day, check_out: inDays(6) })).toMatchObject({
      error: { code: "sold_out" },
    });
    expect((await callTool("search_hotels", { city: "Beijing", check_in: day })).hotels[0].rooms_left).toBe(10);
  });

  test("only its owner cancels a booking, and the seat comes back once", async () => {
    const metadata = { userId: "ann" };
    await ask(`Book flight TF121 on ${day}`, { metadata });
    const cancel = `Cancel flight ${(await bookings(offline))[0].reference.toLowerCase()}`;
    expect((await ask(cancel, { metadata: { userId: "bo" } })).text).toMatch(/no booking/);
    expect((await ask(cancel, { metadata })).text).toMatch(/is canceled/);
    expect((await ask(cancel, { metadata })).text).toMatch(/already canceled/);
    expect(await offline.query("select remaining from taskfleet_sample.inventory")).toEqual([{ remaining: 10 }]);
  });
});

describe("on a model", () => {
  beforeEach(() => clear(hosted));
  const reference = (request) => lastResult(request).reference;
  const flight = call("book_flight", { flight_id: "TF121", date: day });
  const hotel = call("book_hotel", { hotel_id: "H21", check_in: day });

  test.each(["router", "travel"])("sent to %s, the supervisor delegates twice and no more", async (agent) => {
    model.script(
      inTurn(
        ...(agent === "router" ? [routeTo("travel")] : []),
        call("ask_user", { question: "哪一天？" }),
        call("delegate", { agent: "flights", text: "航班" }),
        flight,
        reference,
        call("delegate", { agent: "hotels", text: "酒店" }),
        hotel,
        reference,
        call("delegate", { agent: "flights", text: "航班" }),
        ({ results }) => results.join(),
      ),
    );
    const task = await hosted.answer(await hosted.ask(TRIP, { agent }), day);
    const booked = await bookings(hosted);
    expect(booked).toHaveLength(2);
    for (const each of booked) expect(task.text).toContain(each.reference);
    expect(await childrenOf(hosted, task)).toEqual(["flights", "hotels"]);
  });

  test.each([
    ["hotels", "book_hotel", { hotel_id: "SH", check_in: day }],
    ["flights", "book_flight", { flight_id: "PEK1", date: day }],
  ])("%s books nothing under an id that its model made up", async (agent, tool, given) => {
    model.script(inTurn(call(tool, given), ({ results }) => results[0]));
    expect((await hosted.ask(TRIP, { agent })).text).toMatch(/^Error: There is no (hotel SH|flight PEK1)/);
    expect(await bookings(hosted)).toEqual([]);
  });

  test("a specialist's note reaches the other", async () => {
    const handOff = (request) => call("handoff", { agent: "hotels", note: `Booked ${reference(request)}` });
    model.script(inTurn(flight, handOff, hotel, (request) => `${request.user} ${reference(request)}`));
    expect(await hosted.ask(TRIP, { agent: "flights" })).toMatchObject({
      agent: "hotels",
      text: expect.stringMatching(/Booked FL-.*HT-/),
    });
  });

  test("two agents that keep handing off to each other fail", async () => {
    model.script(({ tools }) => call("handoff", { agent: tools.includes("book_flight") ? "hotels" : "flights" }));
    expect(await hosted.ask(TRIP, { agent: "flights" })).toMatchObject({
      state: "failed",
      error: { code: "handoff_limit", message: expect.stringMatching(/changed hands \d+ times/) },
    });
  });
});
