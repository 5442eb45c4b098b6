import { v5 } from "uuid";

/** An id that is the same whenever it is made from the same two parts. Stored keys rest on it, so it can never change. */
export function derivedId(from: string, name: string): string {
  return v5(Buffer.from(name), from);
}
