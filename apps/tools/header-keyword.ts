import { z } from "zod";

const JsonObject = z.record(z.string(), z.unknown());

/**
 * `x-mcp-header` asks a client to repeat an argument in a header, and obliges the server to check that they agree.
 * The tool service reads arguments only from the body, so it must not pass the keyword on.
 */
export function withoutHeaderKeyword(schema: object): Record<string, unknown> {
  const json = JSON.stringify(schema, (key, value: unknown) => (key === "x-mcp-header" ? undefined : value));
  return JsonObject.parse(JSON.parse(json));
}
