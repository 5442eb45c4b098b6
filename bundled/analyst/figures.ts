/** A number that is not part of a word, with any scale after it. */
const FIGURE =
  /(?<![A-Za-z\d_.])(?<digits>\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.(?<decimals>\d+))?(?: ?(?<scale>%|percent|thousand|million|billion|bn\b|[kKmMB]\b|万|亿))?/g;
const LIST_NUMBER = /^[ \t#>*]*\d{1,3}[.)、](?!\d)/gm;
const SCALES: Record<string, number> = {
  "%": 0.01,
  percent: 0.01,
  k: 1e3,
  thousand: 1e3,
  万: 1e4,
  m: 1e6,
  million: 1e6,
  亿: 1e8,
  b: 1e9,
  bn: 1e9,
  billion: 1e9,
};

/** Every number in a value: in its strings and keys too, and the length of each list. Signs are left out. */
export function numbersIn(value: unknown): number[] {
  if (typeof value === "number")
    return [Math.abs(value), ...(String(value).includes("e") ? numbersIn(String(value)) : [])];
  if (Array.isArray(value)) return [value.length, ...value.flatMap(numbersIn)];
  if (typeof value === "object" && value !== null)
    return [...Object.keys(value), ...Object.values<unknown>({ ...value })].flatMap(numbersIn);
  if (typeof value !== "string") return [];
  const plain = value.normalize("NFKC").match(/\d+(?:\.\d+)?/g) ?? [];
  return [...plain.map(Number), ...figuresIn(value).flatMap(({ value, scale }) => [value, value * scale])];
}

/**
 * The figures in a text that none of the known numbers gives, when rounded or scaled as the text has it.
 * A whole number below 10 counts as a word ("the top 3"), and so does the number of a list's item.
 */
export function unsupportedFigures(text: string, known: number[]): string[] {
  const isKnown = (value: number, step: number): boolean =>
    known.some((number) => Math.abs(number - value) <= step / 2 + value * 1e-12);
  const unsupported = figuresIn(text.replaceAll(LIST_NUMBER, "")).filter(({ written, value, step, scale }) => {
    if (/^\d$/.test(written) || isKnown(value * scale, step * scale)) return false;
    // A result may be a percentage already, and "10,200" may be a list of two.
    if (scale < 1 && isKnown(value, step)) return false;
    return !(written.includes(",") && written.split(",").every((part) => known.includes(Number(part))));
  });
  return [...new Set(unsupported.map(({ written }) => written))];
}

function figuresIn(text: string): { written: string; value: number; step: number; scale: number }[] {
  // Chinese parts its clauses with a full-width comma, which does not group digits.
  const matches = text.replaceAll("，", " ").normalize("NFKC").matchAll(FIGURE);
  return Array.from(matches, ({ 0: written, groups: { digits = "", decimals = "", scale = "" } = {} }) => ({
    written,
    value: Number(`${digits.replaceAll(",", "")}.${decimals}`),
    step: 10 ** -decimals.length,
    scale: SCALES[scale.toLowerCase()] ?? 1,
  }));
}
