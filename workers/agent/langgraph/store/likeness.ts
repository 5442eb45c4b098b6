import { fingerprint } from "../../../../shared/db/index.ts";
import { decodeValue, type Address } from "../../../../shared/store-items/index.ts";

// A memory is often put under a random key, so its address cannot show that a later try puts it again. But that try may as
// well have come to another record, whose item must not replace the first. Nothing tells a made-up id from a record's, so two
// puts are alike only if they differ in nothing else than the ids of their addresses, and times.

const UUID = /[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}/;
/** As nanoid makes them: 21 characters, with capitals among them. */
const LONG_ID = /(?<![\dA-Za-z])(?=[\w-]{21}(?![\w-]))(?=(?:[\da-z_-]*[A-Z]){2})[\w-]{21}/;
/** Hexadecimal or base 36, with a letter after a digit. A record's number, such as `customer1042`, has none. */
const SHORT_ID = /(?<![\dA-Za-z])(?=[\dA-Za-z]{0,63}\d[A-Za-z])[\dA-Za-z]{8,64}(?![\dA-Za-z])/;

const ISO_TIME = /\d{4}-\d\d-\d\d[T ]\d\d[:-]\d\d(?:[:-]\d\d(?:[.-]\d+)?)?Z?/;
/** Seconds since 1970, up to 2033, or milliseconds, up to 2065. Later seconds would look like phone numbers. */
const EPOCH_TIME = /(?<!\d)(?:1[6-9]\d{8}|(?:1[6-9]|2\d)\d{11})(?:\.\d+)?(?!\d)/;
/** As `Math.random()` gives. */
const FRACTION = /(?<!\d)0\.\d{10,}/;

const anyOf = (...patterns: RegExp[]): RegExp => new RegExp(patterns.map(({ source }) => source).join("|"), "g");
const ID = anyOf(UUID, LONG_ID, SHORT_ID);
const TIME = anyOf(ISO_TIME, EPOCH_TIME, FRACTION);
/** Both in one pass, since a part of an id may look like a time. */
const ID_OR_TIME = anyOf(ID, TIME);

/** What a put at another address must share with this one to be the same put. Null if none can be. */
export function likenessOf({ namespace, key }: Address, value: string): string | null {
  const address = `${namespace}\0${key}`;
  const pattern = address.replaceAll(ID_OR_TIME, "*");
  if (pattern === address) return null;

  const ids = address.match(ID) ?? [];
  let saysMore = false;
  const rest = JSON.stringify(decodeValue(value, String), (_field, member: unknown) => {
    if (typeof member !== "string" && typeof member !== "number") return member;
    const text = ids.reduce((left, id) => left.replaceAll(id, "*"), String(member)).replaceAll(TIME, "*");
    saysMore ||= text !== "*";
    return text;
  });
  // An item such as `{ done: true }` says all by its address, which therefore is not made up.
  return saysMore ? fingerprint([pattern, rest]) : null;
}
