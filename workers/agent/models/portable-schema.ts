import { z } from "zod";

/** llama.cpp refuses a grammar that repeats a rule some two thousand times. */
const MAX_REPEATS = 1000;
const Fields = z.record(z.string(), z.unknown());

/**
 * Local servers compile a tool's schema into a grammar, and the whole grammar fails on one `\d` in a pattern or on a
 * long `maxLength`. So the model is told those limits in words. Arguments are still checked against the real schema.
 */
export function portableSchema(schema: object): Record<string, unknown> {
  const portable = JSON.stringify(schema, (_key, value: unknown) => {
    const fields = Fields.safeParse(value).data;
    if (!fields || ![fields.type].flat().includes("string")) return value;
    const { pattern, maxLength, ...rest } = fields;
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
  });
  return Fields.parse(JSON.parse(portable));
}
