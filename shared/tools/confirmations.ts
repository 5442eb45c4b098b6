import { z } from "zod";
import type { ApprovalTerms, Confirmation, Message } from "../../sdk/client/schemas.ts";
import { toJson } from "../db/index.ts";

// A confirmation is an approval that the task's own caller decides. This is how one is put to them, and what their refusal
// says to the agent.

type Request = ApprovalTerms & Pick<Confirmation, "tool" | "summary" | "arguments">;

const MAX_SHOWN_ARGUMENTS = 2_000;
const KANA = /[\p{Script=Hiragana}\p{Script=Katakana}]/u;
const Remarks = z.object({ correction: z.custom<Message>(), comment: z.string() }).partial();

export function isConfirmation({ by }: Pick<ApprovalTerms, "by">): boolean {
  return by === "caller";
}

/** The data of a question that stands for another fleet's confirmation. It is that fleet's A2A data part. */
export const RemoteConfirmation = z.object({ approvalId: z.string(), by: z.literal("caller") });

export function confirmationOf(id: string, { tool, summary, arguments: given, editable = [] }: Request): Confirmation {
  return { id, tool, summary, arguments: given, editable };
}

/** Many callers read only this. So it says what reply is wanted, and has the arguments if the rule gives no summary. */
export function confirmationText({ tool, summary, arguments: given }: Request): string {
  const json = summary === `Call ${tool}` ? toJson(given) : "";
  const shown = json.length > MAX_SHOWN_ARGUMENTS ? `${json.slice(0, MAX_SHOWN_ARGUMENTS).toWellFormed()}…` : json;
  const wanted = isChinese(summary)
    ? "回复“确认”即可执行，或告诉我要改什么。"
    : 'Reply "yes" to confirm, or say what to change.';
  return `${summary}${shown && ` with ${shown}`}\n\n${wanted}`;
}

/** An English sentence may have a Chinese name in it, and a Chinese one may have a code. */
function isChinese(text: string): boolean {
  const count = (pattern: RegExp): number => text.match(pattern)?.length ?? 0;
  return count(/\p{Script=Han}/gu) > 2 * count(/\b[A-Z]?[a-z]{2,}\b/g) && !KANA.test(text);
}

/** What a caller said instead of confirming: a reply, or the comment of a refusal. */
export function correctionOf(request: Pick<ApprovalTerms, "by">, state: string, verdict: unknown): Message | undefined {
  if (!isConfirmation(request) || state !== "rejected") return undefined;
  const { correction, comment } = Remarks.safeParse(verdict).data ?? {};
  return correction ?? (comment?.trim() ? { text: comment } : undefined);
}
