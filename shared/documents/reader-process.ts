// The program that `readApart` runs: a document on standard input, and its text or a reason in a message to the parent.
import { buffer } from "node:stream/consumers";
import { z } from "zod";
import { messageOf } from "../errors.ts";
import { documentFormats } from "./formats.ts";
import { readText } from "./readers.ts";

const [format, encoding] = process.argv.slice(2);
const result = await readText(await buffer(process.stdin), z.enum(documentFormats).parse(format), encoding).then(
  ({ text }) => ({ text }),
  (error: unknown) => ({ reason: messageOf(error) }),
);
process.send?.(result, () => process.exit());
