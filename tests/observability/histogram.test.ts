import fc from "fast-check";
import { expect, test } from "vitest";
import { binOf, count, percentiles, type Counts } from "../../shared/observability/metrics/histogram.ts";

test("a percentile is within 5% of the exact one", () => {
  const durations = fc.array(fc.integer({ min: 1, max: 86_400_000 }), { minLength: 1, maxLength: 300, size: "max" });
  fc.assert(
    fc.property(durations, (all) => {
      const histogram: Counts = {};
      for (const ms of all) count(histogram, binOf(ms));
      const sorted = all.toSorted((a, b) => a - b);
      for (const [name, found] of Object.entries(percentiles(histogram)!)) {
        const exact = sorted[Math.ceil((all.length * Number(name.slice(1))) / 100) - 1]!;
        expect(Math.abs(found - exact) / exact).toBeLessThanOrEqual(0.0501);
      }
    }),
  );
});
