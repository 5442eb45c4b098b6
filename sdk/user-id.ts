import { z } from "zod";
import type { Metadata } from "./client/schemas.ts";

const UserId = z.union([z.string().regex(/^[^\p{Cc}\p{Cs}]{1,256}$/u), z.int().transform(String)]);

/** Whose profile a task uses. The number 7 and the text "7" are one user. */
export function userIdOf(metadata: Metadata): string | undefined {
  return UserId.safeParse(metadata.userId).data;
}
