import { waitForUpdate } from "@pydantic/genai-prices";
import { expect, test, vi } from "vitest";
import {
  knownContextTokens,
  tariffOf,
  withCacheTtl,
  type BilledTokens,
  type ServedModel,
} from "../../workers/agent/models/prices.ts";

// The addresses here are only looked up in the price list.
const fetching = vi.spyOn(globalThis, "fetch").mockRejectedValue(new Error("Prices are never fetched"));

const MILLION_IN = { inputTokens: 1_000_000, outputTokens: 0 };
const costOf = (served: ServedModel, tokens: BilledTokens = MILLION_IN) => tariffOf(served)?.(tokens);

test.each([
  ["openai", "gpt-4o-mini", undefined, 0.15],
  ["openai", "gpt-4o-mini", "https://api.openai.com/v1", 0.15],
  ["openai", "gpt-4o", "https://shop.openai.azure.com/openai/v1", 2.5],
  ["openai", "openai/gpt-4o-mini", "https://openrouter.ai/api/v1", 0.15],
  ["openai", "models/gemini-2.5-flash", "https://generativelanguage.googleapis.com/v1beta/openai", 0.3],
  ["anthropic", "claude-haiku-4-5", undefined, 1],
  ["openai", "gpt-4o-mini", "http://127.0.0.1:11434/v1", undefined],
  ["openai", "gpt-4o-mini", "https://api.deepseek.com", undefined],
  ["openai", "my-own", undefined, undefined],
  ["ollama", "gpt-4o-mini", undefined, undefined],
  [undefined, "gpt-4o-mini", undefined, undefined],
])("a million input tokens of %s:%s at %s cost %s", (kind, model, baseUrl, dollars) => {
  expect(costOf({ kind, model, baseUrl })).toBe(dollars);
  expect(fetching).not.toHaveBeenCalled();
});

const mixed = { inputTokens: 1_000, cachedTokens: 600, cacheWriteTokens: 300, outputTokens: 200, reasoningTokens: 150 };

test("each token is priced once, at the rate of its kind", () => {
  const haiku = { kind: "anthropic", model: "claude-haiku-4-5" };
  expect(costOf(haiku, mixed)).toBeCloseTo((100 * 1 + 600 * 0.1 + 300 * 1.25 + 200 * 5) / 1e6, 12);
  const price = { input: 2, output: 10, cachedInput: 1, cacheWrite: 4 };
  expect(costOf({ ...haiku, price }, mixed)).toBeCloseTo((100 * 2 + 600 * 1 + 300 * 4 + 200 * 10) / 1e6, 12);
  expect(costOf({ ...haiku, price: { input: 2, output: 10 } }, mixed)).toBeCloseTo(0.004, 12);
});

test("a prompt that is cached for an hour costs more to write", () => {
  const haiku = { kind: "anthropic", model: "claude-haiku-4-5" };
  const written = { ...MILLION_IN, cacheWriteTokens: 1e6 };
  expect(["5m", "1h"].map((ttl) => costOf(haiku, withCacheTtl(written, ttl)))).toEqual([1.25, 2]);
});

test("a long prompt is priced at its tier", () => {
  expect(costOf({ kind: "anthropic", model: "claude-sonnet-4-5" })).toBe(6);
});

test("a reply with no counts has no known cost, unless its model is free", () => {
  const none = { inputTokens: 0, outputTokens: 0 };
  expect(costOf({ kind: "openai", model: "gpt-4o-mini" }, none)).toBeNull();
  expect(costOf({ model: "local", price: { input: 0, output: 0 } }, none)).toBe(0);
});

test("every listed model prices counts that do not add up", async () => {
  const odd = { inputTokens: 10, cachedTokens: 50, cacheWriteTokens: 50, outputTokens: 5, reasoningTokens: 90 };
  for (const { id: kind, models } of (await waitForUpdate())!) {
    for (const { id: model } of models) {
      for (const tokens of [odd, mixed]) expect(costOf({ kind, model }, tokens) ?? 0).toBeLessThan(1);
    }
  }
});

test("a model's window is known only where the model is", () => {
  const model = { kind: "openai", model: "gpt-4o-mini" };
  expect(knownContextTokens({ ...model, price: { input: 1, output: 1 } })).toBe(128_000);
  expect(knownContextTokens({ ...model, baseUrl: "http://127.0.0.1:11434/v1" })).toBeUndefined();
});
