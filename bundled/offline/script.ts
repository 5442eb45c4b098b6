import { isDeepStrictEqual } from "node:util";
import type { z } from "zod";
import {
  ToolError,
  type ChildResult,
  type OfflineMove,
  type OfflineRules,
  type OfflineTurn,
  type Tool,
} from "../../sdk/index.ts";
import { Briefing } from "../briefing.ts";
import { clean, inLanguageOf, type Say } from "./language.ts";

/** The rules are patterns for short requests, and read no more than this of any text. */
const MAX_LENGTH = 2000;
const TURNS_READ = 10;
const MAX_ASKS = 3;
const GIVES_UP = /^(cancel|stop|quit|never ?mind|forget it|取消|算了|不用了)[.!。]?$/i;

/** A turn of the offline engine, with the moves as calls that return their result. */
export interface Script extends OfflineTurn {
  /** What the user has said before this request, newest first. */
  saidBefore: string[];
  /** What other agents have found out for this request. */
  findings: string[];
  say: Say;
  /** Throws `ToolError` if the call failed. */
  call<In extends z.ZodObject, Out extends z.ZodObject>(
    this: void,
    tool: Tool<In, Out>,
    input: z.input<In>,
  ): z.output<Out>;
  /** Asks until `read` finds a value in the answer. */
  ask<Value>(this: void, question: string, read: (answer: string) => Value | undefined): Value;
  delegate(this: void, agent: string, text: string): ChildResult;
  /** What `part` says, or the error of a tool that it called. */
  attempt<Said>(this: void, part: () => Said): Said | string;
  handoff(this: void, agent: string, note: string): never;
}

class NextMove extends Error {
  readonly move: OfflineMove;

  constructor(move: OfflineMove) {
    super("The script waits for a move");
    this.move = move;
  }
}

/**
 * Offline rules written as straight-line code. `play` runs from its top on every turn, and stops at the first move
 * that has no result yet. A tool's error is the answer; `inChinese` words it by its code.
 */
export function scripted(
  play: (script: Script) => string | undefined,
  inChinese: Record<string, string> = {},
): OfflineRules {
  return (turn) => {
    const script = scriptOf(turn, inChinese);
    try {
      const answer = script.attempt(() => play(script));
      return answer === undefined ? undefined : { answer };
    } catch (error) {
      if (error instanceof NextMove) return error.move;
      throw error;
    }
  };
}

function scriptOf(turn: OfflineTurn, inChinese: Record<string, string>): Script {
  const children = [...turn.children];
  const say = inLanguageOf(turn.text);
  const briefing = Briefing.safeParse(turn.data).data;
  const ownTurns = turn.history.filter(({ role }) => role === "user").map(({ text }) => text);
  const findings = briefing?.findings.map(({ text }) => text) ?? [];
  return {
    ...turn,
    text: readable(turn.text),
    saidBefore: (briefing?.conversation ?? ownTurns).slice(-TURNS_READ).map(readable).toReversed(),
    findings: (turn.handedOver?.note ? [...findings, turn.handedOver.note] : findings).map(clean),
    say,
    call(tool, input) {
      const sent = JSON.stringify(input);
      const result = turn.results.find(
        (each) => each.tool === tool.name && isDeepStrictEqual(each.arguments, JSON.parse(sent)),
      );
      if (!result) throw new NextMove({ calls: [{ tool: tool.name, arguments: input }] });
      if (!result.ok) throw new ToolError(result.error, { code: result.code });
      return tool.output.parse(result.output);
    },
    ask(question, read) {
      const answers = turn.answers
        .filter((each) => each.question === question)
        .map(({ answer }) => readable(answer.text));
      const stopped = answers.some((answer) => GIVES_UP.test(answer));
      const value = answers.map((answer) => read(answer)).findLast((each) => each !== undefined);
      if (value !== undefined && !stopped) return value;
      if (answers.length < MAX_ASKS && !stopped) throw new NextMove({ ask: question });
      throw new NextMove({
        answer: say(`I stopped, with no answer to: ${question}`, `缺少所需信息，已停止：${question}`),
      });
    },
    delegate(agent, text) {
      const child = children.shift();
      if (!child) throw new NextMove({ delegate: [{ agent, text }] });
      return child;
    },
    attempt(part) {
      try {
        return part();
      } catch (error) {
        if (!(error instanceof ToolError)) throw error;
        return say(error.message, inChinese[error.code] ?? `未能完成：${error.message}`);
      }
    },
    handoff(agent, note) {
      throw new NextMove({ handoff: agent, note });
    },
  };
}

export function readable(text: string): string {
  return clean(text).slice(0, MAX_LENGTH).toWellFormed();
}
