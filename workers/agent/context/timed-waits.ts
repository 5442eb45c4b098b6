import { z } from "zod";
import { Identifier } from "../../../sdk/client/requests.ts";
import { TaskError } from "../../../sdk/index.ts";
import { faultIn, inputSchemaOf } from "../../../shared/agents/index.ts";
import { describeIssues, messageOf } from "../../../shared/errors.ts";
import type { NewWait } from "../../../shared/tasks/index.ts";
import type { Entry } from "../history/entry.ts";
import { checkSize, LIMITS } from "../limits.ts";
import { graceMs } from "../run/hasty-pause.ts";
import { contentKey, suspend, type Action, type Frame } from "./frame.ts";
import { perform } from "./perform.ts";

// `ctx.sleep` and `ctx.waitFor`. Each is known by its name and by how often that has been used, so a loop may repeat it.
// Its time is stored once, with the pause, and what a later run would make of it does not count.

/** Less than `Date.now()`, so that a timestamp is not taken for a length. */
const MAX_MS = 50 * 365 * 24 * 60 * 60_000;
const TOO_FAR = "Too far away: the most is 50 years";
/** A negative length is a time that has passed, as when it is worked out from a due date. */
const Length = z
  .number()
  .max(MAX_MS, TOO_FAR)
  .transform((ms) => Math.max(0, Math.ceil(ms)));
const Time = z
  .date()
  .refine((date) => date.getTime() <= Date.now() + MAX_MS, TOO_FAR)
  .transform((date) => new Date(Math.max(0, date.getTime())).toISOString());

/** A Date that has been through a step or a request. */
const StoredDate = z.iso
  .datetime({ offset: true })
  .transform((text) => new Date(text))
  .pipe(Time);

const SleepArguments = z.object({
  name: Identifier,
  until: z.union([Length, Time, StoredDate], "Expected a length in milliseconds, or a valid Date, within 50 years"),
});
const WaitForArguments = z.object({
  name: Identifier,
  options: z.strictObject({
    timeoutMs: z.preprocess((ms) => (ms === Infinity ? undefined : ms), Length.optional()),
    schema: z.instanceof(z.ZodType, { error: "Expected a zod schema" }).optional(),
  }),
});
const Taken = z.object({ data: z.unknown().optional() }).nullable();

export async function sleep(frame: Frame, givenName: unknown, givenUntil: unknown): Promise<void> {
  const { name, until } = checked("ctx.sleep(name, until)", SleepArguments, { name: givenName, until: givenUntil });
  const key = contentKey(frame, "sleep", name);
  const live = waiting(key, () => ({ kind: "sleep", key, fingerprint: "", request: { name, until } }));
  await perform(frame, { key, kind: "sleep", live });
}

export async function waitFor(
  frame: Frame,
  givenName: unknown,
  givenOptions: unknown = {},
): Promise<{ data: unknown } | null> {
  const given = { name: givenName, options: givenOptions };
  const { name, options } = checked("ctx.waitFor(name, options)", WaitForArguments, given);
  const { timeoutMs = null, schema } = options;
  const key = contentKey(frame, "signal", name);
  const newWait = (): NewWait => {
    const request = { name, schema: schema && describe(schema) };
    checkSize(LIMITS.signalSchema, request.schema);
    return { kind: "signal", key, fingerprint: "", request, expiresInMs: frame.run.waits.timeLeft(key) ?? timeoutMs };
  };
  let data: unknown;
  let misfit: string | undefined;
  // The wait took only data that fits the JSON Schema, which leaves out refinements and transforms.
  const failureIn = (value: unknown): Entry["failure"] => {
    const taken = Taken.parse(value);
    const parsed = taken && (schema ?? z.unknown()).safeParse(taken.data);
    data = parsed?.data;
    if (!parsed?.error) return undefined;
    misfit = `The data of the signal "${name}" does not fit: ${describeIssues(parsed.error)}`;
    return { message: misfit, recorded: true };
  };
  const live = waiting(key, newWait, { isEndless: timeoutMs === null });
  const taken = await perform(frame, { key, kind: "signal", live, failureIn });
  if (misfit) throw new TaskError(misfit, { code: "invalid_signal" });
  return taken === null ? null : { data };
}

function describe(schema: z.ZodType): Record<string, unknown> {
  try {
    const described = inputSchemaOf(schema);
    // If it could not be read back, that would only show in whichever process matches the signal.
    faultIn(described, null);
    return described;
  } catch (error) {
    throw new TaskError(`The schema of a signal must take JSON: ${messageOf(error)}`, { code: "invalid_wait" });
  }
}

function waiting(key: string, newWait: () => NewWait, { isEndless = false } = {}): Action["live"] {
  return (inside) => {
    const wait = inside.run.stored.waits.get(key)?.id ?? newWait();
    return suspend(inside, key, wait, { graceMs: graceMs(inside.run), isEndless });
  };
}

/** Another attempt would give the same arguments, so a mistake in them ends the task. */
function checked<Schema extends z.ZodType>(call: string, schema: Schema, given: unknown): z.output<Schema> {
  const { data, error } = schema.safeParse(given);
  if (error) throw new TaskError(`${call} cannot wait for that. ${describeIssues(error)}`, { code: "invalid_wait" });
  return data;
}
