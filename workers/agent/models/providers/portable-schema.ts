import { isDeepStrictEqual } from "node:util";
import { z } from "zod";

/** llama.cpp refuses a grammar that repeats a rule some two thousand times. */
const MAX_REPEATS = 1000;
const Fields = z.record(z.string(), z.unknown());
type Fields = z.infer<typeof Fields>;

/** A tool's schema as a model is shown it. Arguments are still checked against the real one. */
export function portableSchema(schema: object): Fields {
  const portable = JSON.stringify(schema, (_key, value: unknown) => {
    const fields = Fields.safeParse(value).data ?? {};
    const types = [fields.type].flat();
    if (types.includes("string")) return withLimitsInWords(fields);
    return types.includes("integer") ? withoutSafeRange(fields) : value;
  });
  return asOneObject(Fields.parse(JSON.parse(portable)));
}

const ObjectSchema = z.looseObject({
  properties: Fields.default({}),
  required: z.array(z.string()).default([]),
  anyOf: z.array(Fields).optional(),
  oneOf: z.array(Fields).optional(),
  allOf: z.array(Fields).optional(),
});

/**
 * OpenAI and Anthropic refuse a union at the top of a tool's schema, which a mounted server's tool may have. So its
 * branches' fields are shown side by side, and the description says which go together.
 */
function asOneObject(schema: Fields): Fields {
  const { anyOf, oneOf, allOf, ...top } = ObjectSchema.safeParse(schema).data ?? ObjectSchema.parse({});
  if (!anyOf && !oneOf && !allOf) return { type: "object", properties: {}, ...schema };
  const read = (branch: Fields) => ObjectSchema.parse(asOneObject(resolved(branch, schema)));
  const choices = (anyOf ?? oneOf ?? []).map(read);
  const parts = [top, ...(allOf ?? []).map(read)];

  const shapes = new Map<string, unknown[]>();
  for (const [name, shape] of [...parts, ...choices].flatMap(({ properties }) => Object.entries(properties))) {
    const known = shapes.get(name) ?? [];
    if (!known.some((each) => isDeepStrictEqual(each, shape))) shapes.set(name, [...known, shape]);
  }
  const inEveryChoice = choices[0]?.required.filter((name) => choices.every(({ required }) => required.includes(name)));
  const sets = choices.map(({ properties, required }) => {
    const names = [...new Set([...required, ...Object.keys(properties)])].map((name) => {
      const fixed = Fields.safeParse(properties[name]).data?.const;
      return `${name}${required.includes(name) ? "" : "?"}${fixed === undefined ? "" : `=${JSON.stringify(fixed)}`}`;
    });
    return `(${names.join(", ")})`;
  });
  const words = [schema.description, sets.length > 0 && `Give one of these sets of fields: ${sets.join(" or ")}.`];
  return {
    ...top,
    type: "object",
    description: words.filter(Boolean).join(" ") || undefined,
    properties: Object.fromEntries([...shapes].map(([name, all]) => [name, all.length > 1 ? { anyOf: all } : all[0]])),
    required: [...new Set([...parts.flatMap(({ required }) => required), ...(inEveryChoice ?? [])])],
  };
}

function resolved(branch: Fields, root: Fields): Fields {
  const [, place = "", name = ""] = /^#\/(\$defs|definitions)\/(.+)$/.exec(String(branch.$ref)) ?? [];
  return Fields.safeParse(Fields.safeParse(root[place]).data?.[name]).data ?? branch;
}

/** Local servers compile a schema into a grammar, which fails whole on one `\d` in a pattern or on a long `maxLength`. */
function withLimitsInWords({ pattern, maxLength, ...rest }: Fields): Fields {
  const isLong = typeof maxLength === "number" && maxLength > MAX_REPEATS;
  const words = [
    rest.description,
    typeof pattern === "string" && !rest.format && `Matches /${pattern}/.`,
    isLong && `At most ${maxLength} characters.`,
  ];
  return {
    ...rest,
    maxLength: isLong ? undefined : maxLength,
    description: words.filter(Boolean).join(" ") || undefined,
  };
}

/** Zod bounds every integer by ±9007199254740991. That tells a model nothing, costs tokens and distracts a small one. */
function withoutSafeRange(fields: Fields): Fields {
  return {
    ...fields,
    minimum: fields.minimum === Number.MIN_SAFE_INTEGER ? undefined : fields.minimum,
    maximum: fields.maximum === Number.MAX_SAFE_INTEGER ? undefined : fields.maximum,
  };
}

const StrictObject = z.object({
  type: z.literal("object"),
  properties: z.record(z.string(), z.unknown()).default({}),
  required: z.array(z.string()).default([]),
  additionalProperties: z.unknown().optional(),
});

/** OpenAI holds a reply to a schema only if each object in it is closed and has no optional field. */
export function isStrict(schema: unknown): boolean {
  if (typeof schema !== "object" || schema === null) return true;
  const object = StrictObject.safeParse(schema).data;
  if (
    object &&
    (object.additionalProperties !== false || Object.keys(object.properties).length > object.required.length)
  )
    return false;
  return !("oneOf" in schema || "allOf" in schema) && Object.values(schema).every(isStrict);
}
