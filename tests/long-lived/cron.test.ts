import { describe, expect, test } from "vitest";
import { z } from "zod";
import { flattenConfig } from "../../apps/launcher/config/flatten-config.ts";
import { defineAgent } from "../../sdk/index.ts";
import { readCronLine, tickAfter, ticksAround } from "../../shared/schedules/cron.ts";

/** The ticks after a time, to the minute in UTC. */
function ticks(line: string, timezone: string, after: string, count: number): string[] {
  const timing = { cron: readCronLine(line), timezone };
  return Array.from({ length: count }, () => (after = tickAfter(timing, after)).slice(5, 16));
}

describe("a cron line", () => {
  const FRIDAY_NOON = "2027-01-01T12:00:00Z";

  test.for([
    ["0 8 * * 1-5", "01-04T08:00", "01-05T08:00"],
    ["  0\t8  *  *   MON-FRI\n", "01-04T08:00", "01-05T08:00"],
    ["00 08 * * Monday – Friday", "01-04T08:00", "01-05T08:00"],
    ["0 8 * * tues, thurs", "01-05T08:00", "01-07T08:00"],
    ["0 8 * * sat-sun", "01-02T08:00", "01-03T08:00"],
    ["0 8 * * 7", "01-03T08:00", "01-10T08:00"],
    ["0 0 8 ? * MON", "01-04T08:00", "01-11T08:00"],
    ["0 8 1 March,sept *", "03-01T08:00", "09-01T08:00"],
    ["0 8 L * *", "01-31T08:00", "02-28T08:00"],
    ["0 8 * * fri#2", "01-08T08:00", "02-12T08:00"],
    ["5/30 * * * *", "01-01T12:05", "01-01T12:35"],
    [" @Daily ", "01-02T00:00", "01-03T00:00"],
    ["@midnight", "01-02T00:00", "01-03T00:00"],
    ["@weekly", "01-03T00:00", "01-10T00:00"],
    ["0 0 29 2 *", "02-29T00:00", "02-29T00:00"],
  ])("may be typed as %j", ([line, ...expected]) => {
    expect(ticks(line!, "UTC", FRIDAY_NOON, 2)).toEqual(expected);
  });

  test.for([
    ["", /is empty/],
    [" \n", /is empty/],
    ["0 0 31 2 *", /never fires/],
    ["0 0 31 4,6 *", /never fires/],
    ["every day at 8", /is not a cron line. Write minute/],
    ["every day at 8 am", /is not a cron line/],
    ["0 8 * *", /is not a cron line/],
    ["0 25 * * *", /is not a cron line \(.*hour/],
    ["*/0 * * * *", /is not a cron line/],
    ["2031-01-01T08:00:00", /is not a cron line/],
    ["0 8 * * ? *", /is not a cron line/],
    ["0 0 8 * * * 2031", /is not a cron line/],
    ["@reboot", /is not a cron line/],
    ["0 8 * * 1\0", /is not a cron line/],
    [`${"1,".repeat(200)}1 * * * *`, /256 characters/],
  ] as const)("is refused as %j", ([line, message]) => {
    expect(() => readCronLine(line)).toThrow(message);
  });
});

describe("when the clocks change", () => {
  test("a daily tick keeps its local time", () => {
    expect(ticks("0 8 * * *", "Europe/Berlin", "2027-03-27T00:00Z", 2)).toEqual(["03-27T07:00", "03-28T06:00"]);
    expect(ticks("0 8 * * *", "Europe/Berlin", "2027-10-30T00:00Z", 2)).toEqual(["10-30T06:00", "10-31T07:00"]);
  });

  test("a time that is left out runs once, when the clocks have gone forward", () => {
    const expected = ["03-27T01:30", "03-28T01:00", "03-29T00:30"];
    expect(ticks("30 2 * * *", "Europe/Berlin", "2027-03-27T00:00Z", 3)).toEqual(expected);
  });

  test("a time that comes twice runs once", () => {
    const expected = ["10-30T00:30", "10-31T00:30", "11-01T01:30"];
    expect(ticks("30 2 * * *", "Europe/Berlin", "2027-10-30T00:00Z", 3)).toEqual(expected);
    expect(ticks("30 2,14 * * *", "Europe/Berlin", "2027-10-31T00:00Z", 2)).toEqual(["10-31T00:30", "10-31T13:30"]);
  });

  const changes = [
    ["Europe/Berlin", "2027-03-28T01:00Z"],
    ["Europe/Berlin", "2027-10-31T01:00Z"],
    ["America/New_York", "2027-03-14T07:00Z"],
    ["America/New_York", "2027-11-07T06:00Z"],
    ["America/Santiago", "2027-04-04T03:00Z"],
    ["America/Santiago", "2027-09-05T04:00Z"],
    ["Australia/Lord_Howe", "2027-04-03T15:00Z"],
    ["Australia/Lord_Howe", "2027-10-02T15:30Z"],
  ] as const;
  const around = (change: string): number[] =>
    Array.from({ length: 25 }, (_, step) => Date.parse(change) + (step - 12) * 600_000);

  test.for(changes)("a tick each quarter of an hour has no gap and no repeat, in %s at %s", ([timezone, change]) => {
    for (const ms of around(change)) {
      const next = tickAfter({ cron: "*/15 * * * *", timezone }, new Date(ms).toISOString());
      expect(next).toBe(new Date((Math.floor(ms / 900_000) + 1) * 900_000).toISOString());
    }
  });

  test.for(changes)("a daily tick is the same from whenever it is reckoned, in %s at %s", ([timezone, change]) => {
    for (const cron of ["0 0 * * *", "45 1 * * *", "15 2 * * *", "30 23 * * *"]) {
      let tick = new Date(Date.parse(change) - 3 * 86_400_000).toISOString();
      const all = Array.from({ length: 5 }, () => (tick = tickAfter({ cron, timezone }, tick)));
      const hours = all.slice(1).map((each, place) => (Date.parse(each) - Date.parse(all[place]!)) / 3_600_000);
      expect(hours.filter((gap) => Math.abs(gap - 24) > 1)).toEqual([]);
      for (const ms of around(change)) {
        const from = new Date(ms).toISOString();
        expect(tickAfter({ cron, timezone }, from), `${cron} from ${from}`).toBe(all.find((each) => each > from));
      }
    }
  });
});

test.for([
  ["0 8 * * 1-5", "2027-01-04T07:00:00.020Z", "2027-01-04T07:00:00.000Z", "2027-01-05T07:00:00.000Z"],
  ["0 8 * * 1-5", "2027-01-05T07:00:00.000Z", "2027-01-05T07:00:00.000Z", "2027-01-06T07:00:00.000Z"],
  ["0 8 * * 1-5", "2027-07-04T12:00:00.000Z", "2027-07-02T06:00:00.000Z", "2027-07-05T06:00:00.000Z"],
  ["* * * * * *", "2029-01-01T00:00:07.500Z", "2029-01-01T00:00:07.000Z", "2029-01-01T00:00:08.000Z"],
  ["* 8 * * *", "2027-01-20T06:59:00.000Z", "2027-01-19T07:59:00.000Z", "2027-01-20T07:00:00.000Z"],
] as const)("a tick of %j that is served at %s stands for the latest that has come", ([cron, now, at, nextAt]) => {
  expect(ticksAround({ cron, timezone: "Europe/Berlin" }, "2027-01-04T07:00:00Z", now)).toEqual({ at, nextAt });
});

describe("a config's schedule", () => {
  const accepts = z.object({ invoice: z.string() });
  const agents = [
    defineAgent({ name: "plain", description: "Answers", run: () => "" }),
    defineAgent({ name: "typed", description: "Answers", accepts, run: () => "" }),
  ];
  const good = { name: "daily", cron: "@daily", agent: "plain", text: "Go" };

  test.for([
    [{ cron: "0 0 30 2 *" }, 'schedules["daily"].cron: "0 0 30 2 *" never fires'],
    [{ cron: "" }, 'schedules["daily"].cron: The cron line is empty'],
    [{ cron: undefined }, 'schedules["daily"].cron is missing. It must be a cron line'],
    [{ timezone: "Europe/Berlim" }, 'schedules["daily"].timezone: "Europe/Berlim" is not a time zone'],
    [{ timezone: "BST" }, 'schedules["daily"].timezone: "BST" is not a time zone'],
    [{ timezone: "" }, 'schedules["daily"].timezone: "" is not a time zone'],
    [{ timeZone: "UTC" }, 'schedules["daily"] has no option "timeZone"'],
    [{ agent: "plane" }, 'schedules["daily"].agent names the unknown agent "plane". The agents are plain, typed.'],
    [{ text: " " }, 'schedules["daily"].text: A schedule needs text or data'],
    [{ data: { cents: 1n } }, 'schedules["daily"].data: It must be JSON'],
    [{ agent: "typed", data: { invoice: 7 } }, /schedules\["daily"\]\.data.*invoice/],
    [{ agent: "typed" }, /schedules\["daily"\]\.data/],
    [{ overlap: "queue" }, 'schedules["daily"].overlap is "queue". It must be "skip" or "allow".'],
    [{ name: "a/b" }, 'schedules["a/b"].name is "a/b". It must be 1 to 128 letters'],
  ] as const)("is refused at load with %o", ([change, message]) => {
    expect(() => flattenConfig({ agents, schedules: [{ ...good, ...change }] })).toThrow(message);
  });

  test("may name an included agent, but may not share its name", () => {
    expect(flattenConfig({ schedules: [good], include: [{ agents }] }).schedules).toHaveLength(1);
    const twice = { schedules: [good], include: [{ agents, schedules: [{ ...good }] }] };
    expect(() => flattenConfig(twice)).toThrow('are both named "daily"');
  });
});
