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
  return Fields.parse(JSON.parse(portable));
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
