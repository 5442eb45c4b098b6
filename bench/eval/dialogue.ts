import type { Agent, OfflineTurn } from "../../sdk/index.ts";

const MAX_MOVES = 12;

/** What the user replies when asked. No row has these values, so a call that holds one shows a question was asked. */
export const REPLIES = { city: "Wuhan", origin: "Nanjing", date: "2001-05-06", returnDate: "2041-05-09" };

/** The shape of an empty result of both tools. */
const NOTHING_FOUND = { city: "", source: "sample data", days: [], flights: [] };

/**
 * The arguments of the calls that an agent's offline rules make for a request, once their questions are answered.
 * The rules are called directly, because a fleet cannot be told that today is a row's day.
 */
export async function callsFor(agent: Agent, text: string, today: string): Promise<Record<string, unknown>[]> {
  const turn: OfflineTurn = {
    text,
    today,
    timezone: "UTC",
    taskId: "",
    contextId: "",
    tenant: "",
    metadata: {},
    profile: {},
    history: [],
    agents: [],
    offered: [],
    results: [],
    answers: [],
    children: [],
    prompt: [],
    handedOver: { from: "router", note: "", answers: [] },
  };
  for (let moves = 0; moves < MAX_MOVES; moves++) {
    const move = await agent.offline?.(turn);
    if (move && "ask" in move) turn.answers.push({ question: move.ask, answer: { text: replyTo(move.ask) } });
    else if (move && "calls" in move) {
      turn.results.push(...move.calls.map((call) => ({ ...call, ok: true as const, output: NOTHING_FOUND })));
    } else break;
  }
  return turn.results.map((result) => result.arguments);
}

function replyTo(question: string): string {
  if (/flying from|出发/.test(question)) return REPLIES.origin;
  if (/city|城市/.test(question)) return REPLIES.city;
  return /return|返程/.test(question) ? REPLIES.returnDate : REPLIES.date;
}
