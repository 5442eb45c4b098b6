// JSON.parse rounds every number to a double, which changes a 19-digit id into another id without a word.

/** A double holds any 15 digits with an exponent of two, so text with no match needs no closer look. */
const MAY_BE_INEXACT = /\d[\d.]{15}|\d[eE][+-]?\d{3}/;
/** Other languages print a double with up to this many digits, where fewer would do. */
const DOUBLE_DIGITS = 17;
const MAX_SHOWN = 200;

/** A number in JSON that JavaScript would change. The message says where it is, and to send it as a string. */
export class InexactNumberError extends SyntaxError {
  override readonly name = "InexactNumberError";

  constructor(literal: string, path: (string | number)[]) {
    const place = path.length > 0 ? ` at ${clip(path.join("."))}` : "";
    super(`The number ${clip(literal)}${place} cannot be held exactly: send it as a string`);
  }
}

/**
 * `JSON.parse`, except that it never rounds. A number that JavaScript cannot hold as written throws an
 * `InexactNumberError`. For a reply, whose sender cannot be asked to mend it, see `quoteInexactNumbers`.
 *
 * @example
 * parseExactJson('{"price": 1.50}'); // { price: 1.5 }
 * parseExactJson('{"id": 1234567890123456789}'); // throws
 */
export function parseExactJson(text: string): unknown {
  const value: unknown = JSON.parse(text);
  for (const { literal, trail } of inexactNumbers(text)) {
    const path = trail.map((step) => (typeof step === "number" ? step : String(JSON.parse(step))));
    throw new InexactNumberError(literal, path);
  }
  return value;
}

/**
 * Puts quotes around each number that `JSON.parse` would change, so that its digits survive as a string.
 *
 * @example
 * JSON.parse(quoteInexactNumbers('{"id": 1234567890123456789}')); // { id: "1234567890123456789" }
 */
export function quoteInexactNumbers(text: string): string {
  let quoted = "";
  let copied = 0;
  for (const { literal, start } of inexactNumbers(text)) {
    quoted += `${text.slice(copied, start)}"${literal}"`;
    copied = start + literal.length;
  }
  return quoted + text.slice(copied);
}

interface Found {
  literal: string;
  start: number;
  /** The index in each enclosing array, and the key, still in its quotes, in each object. The scan goes on changing it. */
  trail: (string | number)[];
}

/** Node 20 does not show a reviver the source of a number, so the text is scanned, in one pass. */
function* inexactNumbers(text: string): Generator<Found> {
  if (!MAY_BE_INEXACT.test(text)) return;
  const tokens = /["[\]{},]|-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?/g;
  const trail: Found["trail"] = [];
  let previous = "";
  for (let match = tokens.exec(text); match; match = tokens.exec(text)) {
    const { 0: token, index: start } = match;
    const step = trail.at(-1);
    if (token === '"') {
      tokens.lastIndex = endOfString(text, start);
      const isKey = typeof step === "string" && (previous === "{" || previous === ",");
      if (isKey) trail[trail.length - 1] = text.slice(start, tokens.lastIndex);
    } else if (token === "[") trail.push(0);
    else if (token === "{") trail.push('""');
    else if (token === "]" || token === "}") trail.pop();
    else if (token === ",") {
      if (typeof step === "number") trail[trail.length - 1] = step + 1;
    } else if (MAY_BE_INEXACT.test(token) && !isExact(token)) yield { literal: token, start, trail };
    previous = token;
  }
}

/** A regular expression for a whole string overflows its stack on a few megabytes of escapes. */
function endOfString(text: string, start: number): number {
  for (let quote = text.indexOf('"', start + 1); quote >= 0; quote = text.indexOf('"', quote + 1)) {
    let backslashes = 0;
    while (text[quote - 1 - backslashes] === "\\") backslashes++;
    if (backslashes % 2 === 0) return quote + 1;
  }
  return text.length;
}

function isExact(literal: string): boolean {
  const value = Number(literal);
  if (!Number.isFinite(value)) return false;
  const digits = significantDigits(literal);
  if (digits === significantDigits(String(value))) return true;
  // A whole number may be an id, so it must be printed again digit for digit, even if it is a double.
  if (Number.isInteger(value) && !/e/i.test(literal)) return false;
  return digits.length <= DOUBLE_DIGITS && digits === significantDigits(value.toPrecision(digits.length));
}

function significantDigits(literal: string): string {
  const mantissa = literal.replace(/e.*/i, "").replace(".", "");
  return /[1-9](?:\d*[1-9])?/.exec(mantissa)?.[0] ?? "";
}

function clip(text: string): string {
  return text.length > MAX_SHOWN ? `${text.slice(0, MAX_SHOWN)}…` : text;
}
