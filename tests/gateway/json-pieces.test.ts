import fc from "fast-check";
import { expect, it } from "vitest";
import { joined, jsonParts } from "../../apps/gateway/http/json-pieces.ts";

it("writes any value as JSON.stringify would, in pieces of a bounded length", () => {
  const long = fc
    .tuple(fc.string({ maxLength: 3 }), fc.constantFrom("a", "😀", '"\n'))
    .map(([start, unit]) => start + unit.repeat(300_000));
  const { value } = fc.letrec((tie) => ({
    value: fc.oneof(
      { maxDepth: 3 },
      fc.oneof(long, fc.constantFrom(undefined, null, 1.5, new Date(0), [], {})),
      fc.array(tie("value"), { maxLength: 3 }),
      fc.dictionary(fc.string({ maxLength: 2 }), tie("value"), { maxKeys: 3 }),
    ),
  }));
  const property = fc.property(value, (member) => {
    const pieces = [...joined(jsonParts({ member }))];
    const sent = Buffer.concat(pieces.map((piece) => Buffer.from(piece))).toString();
    expect(JSON.stringify(JSON.parse(sent)) === JSON.stringify({ member })).toBe(true);
    expect(Math.max(...pieces.map(({ length }) => length))).toBeLessThan(800_000);
  });
  fc.assert(property, { seed: 1, numRuns: 40 });
});
