import { datesIn, whichDays, type Span } from "../../offline/dates.ts";
import type { Script } from "../../offline/script.ts";

const ROUND_TRIP = /\bround.?trip|\breturn (flight|ticket)|往返|来回/i;
const ONE_WAY = /\bone.?way|单程/i;
/** What stands before a return date in its clause, or in Chinese after it. */
const BEFORE_RETURN = /(\b(back|home|until|till|return\w*)\b|[返回]程)(?:(?!leav|depart|start)[^.?!|,。])*$/i;
const AFTER_RETURN = /^\|\s*(返[程回]|回[来程])/;
/** "A return flight on Friday" and "back to London on Friday" may leave on Friday, or come back then. */
const EITHER_WAY =
  /\b(return (flight|ticket|trip)|(back|home|return\w*) (to|from)|(fly|flying|flight) home)\b[^.?!|,]*$/i;

/** A return date is never taken for the departure, in whichever order the two are given. */
function legsIn(text: string, today: string) {
  const { spans, offsets, rest } = datesIn(text, today);
  const dates = spans.map((span, index) => {
    const [before, after] = [rest.slice(0, offsets[index]), rest.slice(offsets[index])];
    if (spans.length === 1 && EITHER_WAY.test(before)) return { span: undefined, returns: false };
    return { span, returns: BEFORE_RETURN.test(before) || AFTER_RETURN.test(after) };
  });
  const [out, second] = dates.filter(({ returns }) => !returns);
  const back = dates.find(({ returns }) => returns);
  return { out, back: back ?? second, namesReturn: back !== undefined };
}

/** The days of the flights that a request is for: one, or two for a round trip. */
export function whichFlightDays(script: Script): { out: string; back?: string } {
  const { text, today, say, ask } = script;
  const askFor = (question: string) => ask(question, (answer) => dayOf(datesIn(answer, today).spans[0]));
  const { out, back, namesReturn } = legsIn(text, today);
  const departure = () => dayOf(out?.span) ?? askFor(dateQuestion(script));
  if (!ONE_WAY.test(text) && (ROUND_TRIP.test(text) || namesReturn)) {
    return {
      out: departure(),
      back: dayOf(back?.span) ?? askFor(say("On which date do you return?", "请问哪一天返程？")),
    };
  }
  if (out && !out.span && !datesIn(text, today).spans.includes(undefined)) return { out: departure() };
  const span = whichTripDays(script);
  const isPeriod = dayOf(span) === undefined && !/\d[^,]*\d/.test(text) && !back;
  return { out: isPeriod ? askFor(say("On which day of those?", "请问具体是其中哪一天？")) : span.start };
}

/** A period, such as "next week", is no day to fly on. */
function dayOf(span: Span | undefined): string | undefined {
  return span?.start === span?.end ? span?.start : undefined;
}

export function whichTripDays(script: Script): Span {
  return whichDays(script, dateQuestion(script));
}

/** The question is the same in every agent, so that an answer still counts after a handoff. */
function dateQuestion({ say }: Script): string {
  return say("For which date?", "请问是哪一天？");
}
