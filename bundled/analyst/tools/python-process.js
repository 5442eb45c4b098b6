// Runs one program, from stdin to stdout. Monty's run() blocks its thread, and a fault in it would end its process.
// This file is JavaScript so that Node can run it from the sources as well as from a build.
import { stdin, stdout } from "node:process";
import { json } from "node:stream/consumers";
import { Monty, MontyError } from "@pydantic/monty";

/** @typedef {{ code: string, inputs: object, limits: object, maxPrinted: number }} Job */
// oxlint-disable-next-line typescript/no-unsafe-type-assertion -- the parent has checked it, and zod would slow each start
const { code, inputs, limits, maxPrinted } = /** @type {Job} */ (await json(stdin));
let printed = "";

/** @param {string} _stream @param {string} text */
function printCallback(_stream, text) {
  if (printed.length <= maxPrinted) printed += text.slice(0, maxPrinted + 1);
}

/** @param {string} _key @param {unknown} value @returns {unknown} */
function asJson(_key, value) {
  if (value instanceof Map) return Object.fromEntries(value);
  if (value instanceof Set) return [...value];
  if (typeof value === "bigint" || (typeof value === "number" && !Number.isFinite(value))) return String(value);
  return value;
}

/** @returns {{ result?: unknown, error?: string }} */
function run() {
  try {
    const names = Object.keys(inputs);
    const monty = new Monty(code, { inputs: names });
    return { result: monty.run({ inputs: names.length > 0 ? inputs : undefined, limits, printCallback }) ?? null };
  } catch (error) {
    return { error: error instanceof MontyError ? error.display() : String(error) };
  }
}

stdout.write(JSON.stringify({ ...run(), printed }, asJson));
