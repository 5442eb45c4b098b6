import type { Medium } from "./file-blocks.ts";

/** Each trial is a request, so with more images than this they are left out several at a time. */
const MAX_PARTS = 6;
const MAX_TRIALS = 9;

/**
 * What to leave out of a refused prompt, trial by trial. A refusal seldom says which file it is about, and the first
 * prompt that is taken gets the reply, so the trials that lose least come first. PDFs lose least: their text stands in.
 */
export function trialsFor(suspects: Medium[], reason: string): Medium[][] {
  const pdfs = suspects.filter(({ type }) => type === "file");
  const images = suspects.filter(({ type }) => type === "image");
  const size = Math.ceil(images.length / MAX_PARTS);
  const parts = Array.from({ length: MAX_PARTS }, (_, part) => images.slice(part * size, (part + 1) * size));
  const formats = images.map(({ mimeType }) => images.filter((image) => image.mimeType === mimeType));
  const isNamed = ({ mimeType }: Medium): boolean => reason.toLowerCase().includes(mimeType.replace("image/", ""));
  const groups = [...parts, ...formats]
    .filter(({ length }) => length > 0)
    .toSorted((a, b) => a.length - b.length || Number(b.every(isNamed)) - Number(a.every(isNamed)));
  const trials = [pdfs, ...groups.flatMap((group) => [group, [...pdfs, ...group]])];
  const keyOf = (trial: Medium[]): string => trial.map((medium) => suspects.indexOf(medium)).join();
  const distinct = new Map(trials.map((trial) => [keyOf(trial), trial]));
  const partial = [...distinct.values()].filter(({ length }) => length > 0 && length < suspects.length);
  return suspects.length === 0 ? [] : [...partial.slice(0, MAX_TRIALS), suspects];
}
