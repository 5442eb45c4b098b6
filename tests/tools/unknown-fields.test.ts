import { expect, it } from "vitest";
import { z } from "zod";
import { unknownFields } from "../../shared/approvals/unknown-fields.ts";

const money = z.object({ cents: z.int().optional() });
const tree = z.object({
  get branches() {
    return z.array(tree).optional();
  },
});
const payment = z.discriminatedUnion("by", [
  z.object({ by: z.literal("card"), last4: z.string().optional() }),
  z.object({ by: z.literal("bank"), iban: z.string().optional() }),
]);

it.each<[z.ZodType, unknown, string[]]>([
  [money, { cent: 100 }, ["cent"]],
  [money, { cents: 100, constructor: 1 }, ["constructor"]],
  [z.object({ fee: money.nullish() }), { fee: { cent: 1 } }, ["fee.cent"]],
  [z.object({ lines: z.array(money) }), { lines: [{ cents: 1 }, { cent: 1 }] }, ["lines.1.cent"]],
  [z.object({ pair: z.tuple([z.string(), money]) }), { pair: ["a", { cent: 1 }] }, ["pair.1.cent"]],
  [z.object({ byName: z.record(z.string(), money) }), { byName: { any: { cent: 1 } } }, ["byName.any.cent"]],
  [z.object({ payment }), { payment: { by: "card", iban: "x" } }, ["payment.iban"]],
  [z.object({ tree }), { tree: { branches: [{ branch: [] }] } }, ["tree.branches.0.branch"]],
  [z.object({ both: z.intersection(money, z.object({ id: z.int() })) }), { both: { cents: 1, id: 1 } }, []],
  [z.looseObject({ body: z.unknown() }), { body: { any: 1 }, more: 1 }, []],
])("finds the fields that a tool would drop (%#)", (schema, value, expected) => {
  expect(unknownFields(z.toJSONSchema(schema, { io: "input" }), value)).toEqual(expected);
});
