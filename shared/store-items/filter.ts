import { sql, type RawBuilder } from "kysely";
import { fingerprint } from "../db/index.ts";

// LangGraph compares a value's own fields by JavaScript's rules: `===`, and `Number()` for order. Postgres has other
// rules, so both sides of a comparison are worked out here, and Postgres compares only digests and floats.

/** By each field's name in JSON: the digest of its value, and that value as a number if it makes one. */
export type Fields = Record<string, [print: string | null, number: string | null]>;

const ORDERS = { $gt: ">", $gte: ">=", $lt: "<", $lte: "<=" } as const;
const OPERATORS = new Set(["$eq", "$ne", "$in", "$nin", ...Object.keys(ORDERS)]);

/** A null among the `prints` stands for a missing field. */
export type Condition = { field: string } & (
  | { isAmong: boolean; prints: (string | null)[] }
  | { order: (typeof ORDERS)[keyof typeof ORDERS]; number: string | null }
);

/** Objects and lists are equal if their contents are. */
function printOf(value: unknown): string | null {
  return value === undefined ? null : fingerprint(value).slice(0, 16);
}

function numberOf(value: unknown): string | null {
  const isCompound = typeof value === "object" && value !== null && !(value instanceof Date);
  const number = isCompound ? NaN : Number(value);
  return Number.isNaN(number) ? null : String(number);
}

export function fieldsOfValue(value: Record<string, unknown>): Fields {
  return Object.fromEntries(
    Object.entries(value).map(([name, member]) => [JSON.stringify(name), [printOf(member), numberOf(member)]]),
  );
}

export function conditionsOf(filter: Record<string, unknown>): Condition[] {
  return Object.entries(filter).flatMap(([name, wanted]) => {
    const operators = hasOnlyOperators(wanted) ? Object.entries(wanted) : [["$eq", wanted] as const];
    return operators.map(([operator, operand]) => conditionOf(JSON.stringify(name), operator, operand));
  });
}

function hasOnlyOperators(wanted: unknown): wanted is Record<string, unknown> {
  if (typeof wanted !== "object" || wanted === null || Array.isArray(wanted) || wanted instanceof Date) return false;
  return Object.keys(wanted).every((name) => OPERATORS.has(name));
}

function conditionOf(field: string, operator: string, operand: unknown): Condition {
  const order = Object.entries(ORDERS).find(([name]) => name === operator)?.[1];
  if (order) return { field, order, number: numberOf(operand) };
  const listed: unknown[] = Array.isArray(operand) ? operand : [];
  const values = operator === "$in" || operator === "$nin" ? listed : [operand];
  return { field, isAmong: operator === "$eq" || operator === "$in", prints: values.map(printOf) };
}

export function meets(condition: Condition): RawBuilder<boolean> {
  const field = sql`fields -> ${condition.field}::text`;
  if ("order" in condition)
    return sql`(${field} ->> 1)::float8 ${sql.raw(condition.order)} ${condition.number}::float8`;
  const prints = condition.prints.map((print) => print ?? "");
  return sql`(coalesce(${field} ->> 0, '') = any(${prints}::text[])) = ${condition.isAmong}`;
}
