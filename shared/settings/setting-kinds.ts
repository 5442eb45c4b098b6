import { BlockList, isIP } from "node:net";
import { z } from "zod";
import { parseAllowedHost } from "./allowed-hosts.ts";

// Each kind's message finishes the sentence "It must be ...".

/** Node runs a timer of more than this at once. */
export const longestTimerMs = 2 ** 31 - 1;

function wholeNumber(min: number, max: number, error: string) {
  return z.string().regex(/^\d+$/, error).transform(Number).pipe(z.number().min(min, error).max(max, error));
}

export const port = wholeNumber(0, 65_535, "a port from 1 to 65535, or 0 for any free one");

export function count(min: number, max: number) {
  return wholeNumber(min, max, `a whole number from ${min} to ${max}`);
}

export function milliseconds(min: number) {
  return wholeNumber(min, longestTimerMs, `a whole number of milliseconds, from ${min} to ${longestTimerMs}`);
}

const days = 'a number of days from 0.00001 to 36500, such as 30 or 0.5, or "off" to keep everything';

/** Zero is refused, because it could mean "at once" or "never". */
export const daysOrOff = z
  .string()
  .regex(/^(\d*\.?\d+|off)$/i, days)
  .refine((value) => !(Number(value) < 0.00001 || Number(value) > 36_500), days)
  .transform((value) => (value.toLowerCase() === "off" ? Infinity : Number(value)));

export function oneOf<const Choice extends string>(...choices: Choice[]) {
  return z
    .string()
    .toLowerCase()
    .pipe(z.enum(choices, `one of ${choices.join(", ")}`));
}

const percentEncoding = "with any # / ? or % in the password percent-encoded";

export const postgresUrl = z
  .string()
  // With a socket folder the host is empty, which `pg` accepts and URL does not.
  .refine(
    (value) => isUrl(value.replace("@/", "@localhost/"), /^postgres(ql)?:\/\//i),
    `a URL such as postgres://user:password@host:5432/database, ${percentEncoding}`,
  );

export const redisUrl = z
  .string()
  .refine(
    (value) => isUrl(value, /^rediss?:\/\/[^/]/i),
    `a URL such as redis://:password@host:6379, ${percentEncoding}`,
  );

export function httpUrl(example: string) {
  return z
    .string()
    .refine((value) => isUrl(value, /^https?:\/\//i), `an http:// or https:// URL, such as ${example}`)
    .transform((value) => value.replace(/\/+$/, ""));
}

/** A browser sends an origin in lower case, with no path and no default port, so each is brought to that form. */
export const origins = z
  .string()
  .transform((list) => list.split(/[,\s]+/).filter(Boolean))
  .refine(
    (list) => list.every((origin) => isUrl(origin, /^https?:\/\/[^*]+$/i)),
    "origins with commas between them, such as https://app.example.com,http://localhost:5173, and no *",
  )
  .transform((list) => list.map((origin) => new URL(origin).origin));

function isUrl(value: string, scheme: RegExp): boolean {
  return scheme.test(value) && URL.canParse(value);
}

export const timezone = z.string().transform((timeZone, context) => {
  try {
    return new Intl.DateTimeFormat("en", { timeZone }).resolvedOptions().timeZone;
  } catch {
    context.addIssue("an IANA time zone, such as Europe/London or Asia/Shanghai");
    return z.NEVER;
  }
});

/** Node takes these for zones, though IANA has none of them, and not as people mean them: its BST is Bangladesh's time. */
const ABBREVIATION = /^(?!UTC|UCT|GMT|[CEMW]ET|[EMH]ST|PRC|RO[CK])[A-Z]{3}$/i;

export function isTimezone(name: string): boolean {
  return !ABBREVIATION.test(name) && timezone.safeParse(name).success;
}

export const allowedHosts = z.string().transform((list, context) => {
  const entries = list.split(/[\s,]+/).filter(Boolean);
  const hosts = entries.flatMap((entry) => parseAllowedHost(entry) ?? []);
  if (hosts.length === entries.length) return hosts;
  context.addIssue("names, addresses or ranges with commas between, such as localhost,hooks.internal:8443,10.0.0.0/8");
  return z.NEVER;
});

export const limit = wholeNumber(0, 1e9, "a whole number, or 0 for no limit").transform((most) => most || Infinity);

export const host = z
  .string()
  .toLowerCase()
  .transform((name) => name.replace(/^\[(.*)\]$/, "$1"))
  .refine((name) => isIP(name) > 0 || /^[\w.-]+$/.test(name), "an address or a name with no port, such as 127.0.0.1");

export function isLoopback(address: string): boolean {
  const loopback = new BlockList();
  loopback.addSubnet("127.0.0.0", 8);
  loopback.addAddress("::1", "ipv6");
  return address === "localhost" || loopback.check(address, isIP(address) === 6 ? "ipv6" : "ipv4");
}
