import { z } from "zod";
import { TURNS, type Lookup } from "./conversations.ts";
import type { Messages, Reply } from "./reader.ts";

const ROWS_IN_AN_ANSWER = 2;
const Result = z.record(z.string(), z.unknown());

export interface Turn {
  text: string;
  reply(messages: Messages): Reply;
}

/**
 * The turns of a conversation, and what becomes of the facts that they need. A fact is one whole row of an earlier
 * result. The stand-in model finds it in the prompt, or repeats the call that the prompt shows, or has lost it.
 */
export function play(lookups: Lookup[]) {
  const facts = { needed: 0, inPrompt: 0, fetchedAgain: 0, lost: 0 };
  const seen: unknown[][] = [];
  const resultOf = (messages: Messages) => (messages.at(-1)?.role === "tool" ? messages.at(-1)?.content : undefined);

  const lookUp = ({ text, tool, arguments: given }: Lookup, index: number): Turn => ({
    text,
    reply(messages) {
      const result = resultOf(messages);
      const call = { id: `call_${index}`, function: { name: tool, arguments: JSON.stringify(given) } };
      if (!result) return { tool_calls: [call] };
      const lists = Object.values(Result.parse(JSON.parse(result))).filter((value) => Array.isArray(value));
      const rows: unknown[] = lists.at(-1) ?? [];
      seen[index] = rows;
      return {
        content: `I found ${rows.length}. The first are:\n${rows.slice(0, ROWS_IN_AN_ANSWER).map(inWords).join("\n")}`,
      };
    },
  });

  const lookBack = (turn: number): Turn => ({
    text: "Going back to an earlier list, what were the details of that other entry?",
    reply(messages) {
      // Spread over the earlier results and their rows, the same on every run.
      const filled = seen.flatMap((rows, index) => (rows.length > 0 ? { rows, index } : []));
      const { rows = [], index } = filled[((turn * 7 + 1) % 11) % filled.length] ?? {};
      const row = rows[(turn * 5) % rows.length];
      const answer = { content: inWords(row) };
      const fetched = resultOf(messages);
      if (fetched) {
        facts[fetched.includes(JSON.stringify(row)) ? "fetchedAgain" : "lost"]++;
        return answer;
      }
      facts.needed++;
      const holdsRow = ({ content }: Messages[number]) =>
        [JSON.stringify(row), inWords(row)].some((form) => content?.includes(form));
      const call = messages.flatMap(({ tool_calls }) => tool_calls).find(({ id }) => id === `call_${index}`);
      if (messages.some(holdsRow)) facts.inPrompt++;
      else if (call) return { tool_calls: [{ ...call, id: `again_${turn}` }] };
      else facts.lost++;
      return answer;
    },
  });

  const ahead = lookups.map(lookUp);
  const turns = Array.from({ length: TURNS }, (_, turn) => (turn % 4 === 3 ? lookBack(turn) : (ahead.shift() ?? [])));
  return { turns: turns.flat(), facts };
}

/** A row as an answer gives it, with each value cut to a phrase. */
function inWords(row: unknown): string {
  const values: unknown[] = Object.values(row ?? {});
  return `- ${values.map((value) => JSON.stringify(value).replaceAll('"', "").slice(0, 80)).join(", ")}`;
}
