import type { Entry } from "./entry.ts";

/** A signal's key ends in how often its name has been used. */
const nameOf = ({ key }: Entry): string => key.replace(/\/\d+$/, "");

/**
 * The keys of the open waits for a signal that should stand back for a later one of the same name.
 *
 * A loop over `Promise.race([ctx.waitFor("stop"), ctx.sleep(…)])` leaves a wait behind in each round. The oldest would
 * take the signal, and nothing listens to it any more. JavaScript cannot tell who listens, so a wait is taken to have
 * lost if another call that began with it had ended when the later wait began. If the code does still listen, no signal
 * is lost: the wait opens again once the task waits for nothing else.
 */
export function supersededWaits(entries: Entry[]): string[] {
  const waits = entries.filter(({ kind, claimed }) => kind === "signal" && claimed);
  if (waits.length < 2) return [];
  const latestStart = new Map<string, number>();
  for (const wait of waits)
    latestStart.set(nameOf(wait), Math.max(wait.began ?? 0, latestStart.get(nameOf(wait)) ?? 0));
  const endedByStart = new Map<number | null, Entry[]>();
  for (const entry of entries.filter(({ position }) => position !== null)) {
    const ended = endedByStart.get(entry.began) ?? [];
    ended.push(entry);
    endedByStart.set(entry.began, ended);
  }
  const isSuperseded = (wait: Entry): boolean => {
    const laterStart = latestStart.get(nameOf(wait)) ?? 0;
    const rivals = laterStart > (wait.began ?? 0) ? (endedByStart.get(wait.began) ?? []) : [];
    return rivals.some((rival) => (rival.position ?? Infinity) <= laterStart && nameOf(rival) !== nameOf(wait));
  };
  return waits.filter((wait) => !wait.result && isSuperseded(wait)).map(({ key }) => key);
}
