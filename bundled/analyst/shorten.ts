/** About 3,000 tokens. */
const MAX_LENGTH = 12_000;
/** The most members of a list or an object, and the most characters of a string, in the order that they are tried. */
const CUTS = [
  [100, 8000],
  [50, 4000],
  [20, 1000],
  [10, 300],
  [3, 100],
] as const;

/** A tool's output as it goes into every later prompt: whole if it is small, else with its shape kept. */
export function shorten(output: unknown): { output: unknown; shortened?: true } {
  if (fits(output)) return { output };
  for (const [members, characters] of CUTS) {
    const shorter = cut(output, members, characters);
    if (fits(shorter)) return { output: shorter, shortened: true };
  }
  return { output: JSON.stringify(output).slice(0, MAX_LENGTH).toWellFormed(), shortened: true };
}

function fits(value: unknown): boolean {
  return JSON.stringify(value).length <= MAX_LENGTH;
}

function cut(value: unknown, members: number, characters: number): unknown {
  if (typeof value === "string") {
    return value.length > characters ? `${value.slice(0, characters).toWellFormed()}…` : value;
  }
  if (typeof value !== "object" || value === null) return value;
  if (Array.isArray(value)) return value.slice(0, members).map((member) => cut(member, members, characters));
  // The few fields of a tool's own output are always kept.
  const fields = Object.entries(value).slice(0, Math.max(members, 10));
  return Object.fromEntries(fields.map(([name, member]) => [name, cut(member, members, characters)]));
}
