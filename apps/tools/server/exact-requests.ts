import { Transform } from "node:stream";
import { ProtocolErrorCode, type JSONRPCErrorResponse } from "@modelcontextprotocol/server";
import { z } from "zod";
import { InexactNumberError, parseExactJson } from "../../../sdk/client/exact-json.ts";

// The MCP SDK reads a request with JSON.parse, which would turn a 19-digit id in its arguments into another id.

const Request = z.object({ id: z.union([z.string(), z.number()]) });
const NEWLINE = 0x0a;

/** The answer to a message that has such a number. It bears the request's id, so that the client shows it. */
export function refuseInexact(text: string, { message }: InexactNumberError): JSONRPCErrorResponse {
  const id = Request.safeParse(JSON.parse(text)).data?.id;
  return { jsonrpc: "2.0", id, error: { code: ProtocolErrorCode.InvalidParams, message } };
}

/** Passes on every line of stdio but those, which go to `refuse`. The SDK deals with one that is too long or not JSON. */
export function exactLines(maxBytes: number, refuse: (answer: JSONRPCErrorResponse) => void): Transform {
  let parts: Buffer[] = [];
  let bytes = 0;

  function passes(line: Buffer): boolean {
    const text = line.toString();
    try {
      parseExactJson(text);
    } catch (error) {
      if (!(error instanceof InexactNumberError)) return true;
      refuse(refuseInexact(text, error));
      return false;
    }
    return true;
  }

  return new Transform({
    transform(chunk: Buffer, _encoding, done) {
      for (let start = 0; start < chunk.length;) {
        const end = chunk.indexOf(NEWLINE, start) + 1 || chunk.length;
        parts.push(chunk.subarray(start, end));
        bytes += end - start;
        start = end;
        if (chunk[end - 1] !== NEWLINE && bytes <= maxBytes) continue;
        const line = Buffer.concat(parts);
        [parts, bytes] = [[], 0];
        if (passes(line)) this.push(line);
      }
      done();
    },
  });
}
