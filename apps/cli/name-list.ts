import { InvalidArgumentError } from "commander";

/** Reads an option such as `--agents a,b`. */
export function nameList(value: string): string[] {
  const names = [...new Set(value.split(/[,\s]+/).filter(Boolean))];
  if (names.length === 0) throw new InvalidArgumentError("It must name at least one.");
  return names;
}
