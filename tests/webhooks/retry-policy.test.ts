import { expect, test } from "vitest";
import { afterFailure, retryAfterMs } from "../../workers/webhooks/retry-policy.ts";

const HOUR = 3_600_000;
const fresh = { tries: 1, triedForMs: 0 };

test("delays grow from a second to an hour, with jitter, and the last attempt comes as the day ends", () => {
  const delays: number[] = [];
  let triedForMs = 0;
  for (let next = afterFailure(fresh); next.state === "pending";) {
    triedForMs += next.retryInMs!;
    next = afterFailure({ tries: delays.push(next.retryInMs!) + 1, triedForMs });
  }
  expect(triedForMs).toBe(24 * HOUR);
  expect(delays[0]).toBeLessThanOrEqual(1_000);
  expect(Math.max(...delays)).toBeLessThanOrEqual(HOUR);
  expect(Math.min(...delays.slice(12, -1))).toBeGreaterThanOrEqual(HOUR / 2);
  expect(new Set(delays.slice(12)).size).toBeGreaterThan(10);
});

test("Retry-After is seconds or a date, and is ignored if it is neither", () => {
  expect(afterFailure(fresh, retryAfterMs("7200", 0)).retryInMs).toBe(2 * HOUR);
  expect(retryAfterMs(new Date(4 * HOUR).toUTCString(), HOUR)).toBe(3 * HOUR);
  for (const header of ["soon", "-5", "0"]) expect(retryAfterMs(header, Date.now())).toBe(0);
});

test("a receiver that asks for more time than is left is not tried again", () => {
  expect(afterFailure({ tries: 30, triedForMs: 23 * HOUR }, 2 * HOUR)).toEqual({ state: "failed" });
});
