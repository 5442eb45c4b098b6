import type { AgentInfo, OfflineRules, OfflineTurn } from "../../sdk/index.ts";
import { clean } from "../offline/language.ts";
import { knownCity } from "../places/cities.ts";
import { candidates, lastToAnswer, MAX_STEPS, PLAN_TOOL, type Step } from "./plan.ts";
import { rankBySimilarity, type Fit, type Ranking } from "./similarity.ts";

/** The score at which an agent fits a request, and the one at which a mere clause is a request of its own. */
const FITS = 0.36;
const STANDS_ALONE = 0.75;
/** An agent that scores this share of the best one's can do that clause too. */
const COVERS = 0.55;
/** Anything longer is one request with its details. */
const MAX_COMPOUND_LENGTH = 500;

const BEFORE_CLAUSE = /(?=;|\b(?:and|then|also)\b|并且?|然后|同时|另外|顺便|以及|,再)|(?<=[.?!] |[。])/i;
const JOINT = /^(?:[\s,;]|and\b|then\b|also\b|并且?|然后|同时|另外|顺便|以及|再)+|[\s,;]+$/gi;
/** "I am customer 2" or "order ID 7" gives a detail, and asks for nothing. */
const DETAIL = /^(?:(?:i am|i'm|this is|my|我是|我的).{0,20}|\p{L}* ?(?:id|number|编号)\W*)\d+\W*$/iu;
/** What follows "Run this SQL:" or "Translate this:" is material to work on, whatever it is about. */
const LEAD_IN = /^[^:,\n]{0,20}(?:\b(?:this|the following)\b|这[段条个句]|以下|运行|执行)[^:,\d\n]{0,20}[:\n]/i;
const IN_ORDER = /^\W*(and )?(then\b|然后|再)/i;
const FOLLOW_UP = /^(and|what about|how about|same|那)|呢\W*$/i;
/** "Customers who have tickets", and its Chinese order, "有工单的客户". Only a group is narrowed, not "help with a bill". */
const QUALIFIED = [
  /^(?<head>.+?(?:s|people)) (?:who |that |which )?(?:still )?(?<filter>(?:have|has|with) .+)$/i,
  /^(?<head>.*?)(?<![所没])(?<filter>有[^的]+)的(?<rest>.+)$/,
  /^(?<head>.+?)(?<![所没])(?<filter>有.+)$/,
];

/** Plans by how like the request is to each agent's card. */
export const offlinePlan: OfflineRules = (turn) => ({ calls: [{ tool: PLAN_TOOL, arguments: { steps: plan(turn) } }] });

function plan(turn: OfflineTurn): Step[] {
  const text = clean(turn.handedOver?.note || turn.text);
  const agents = candidates(turn.agents, turn);
  const rank = rankBySimilarity(agents);
  const [named] = rank(LEAD_IN.exec(text)?.[0] ?? "");
  if (reaches(named, STANDS_ALONE)) return [step(named.agent, text)];
  const [best] = rank(text);

  const last = agents.find(({ name }) => name === lastToAnswer(turn));
  const elliptical = FOLLOW_UP.test(text) || text.length <= 12;
  if (last && !turn.handedOver && elliptical && !reaches(best, STANDS_ALONE)) return [step(last, text)];
  if (!reaches(best, FITS)) return [];
  const parts = text.length <= MAX_COMPOUND_LENGTH ? (byClause(text, rank) ?? byQualifier(text, rank)) : undefined;
  return parts ?? [step(best.agent, text)];
}

/** A clause that fits no agent alone, or the same one, stays with its neighbour. */
function byClause(text: string, rank: Ranking): Step[] | undefined {
  const parts: { agent: AgentInfo; text: string; fits: Fit[] }[] = [];
  let opening = "";
  for (const clause of text.split(BEFORE_CLAUSE)) {
    const fits = rank(clause);
    const [best] = fits;
    const previous = parts.at(-1);
    const words = clause.replaceAll(JOINT, "");
    if (reaches(best, STANDS_ALONE) && !DETAIL.test(words) && best.agent !== previous?.agent) {
      parts.push({ agent: best.agent, text: opening + clause, fits });
      opening = "";
    } else if (previous && /\p{L}/u.test(words)) {
      previous.text += opening + clause;
      opening = "";
    } else opening += clause;
  }
  const able = parts.map(({ fits }) => fits.filter(({ score }) => score >= COVERS * (fits[0]?.score ?? 0)));
  const covered = able[0]?.some(({ agent }) => able.every((fits) => fits.some((fit) => fit.agent === agent)));
  if (parts.length < 2 || parts.length > MAX_STEPS || covered) return undefined;
  return parts.map((part, index) => {
    const earlier = parts.slice(0, index);
    const dependent = IN_ORDER.test(part.text) || earlier.some(({ agent }) => shareData(agent, part.agent));
    return { ...step(part.agent, part.text.replaceAll(JOINT, "")), dependent };
  });
}

/** One agent finds the things, and another narrows them down. */
function byQualifier(text: string, rank: Ranking): Step[] | undefined {
  const { head = "", rest = "", filter = "" } = QUALIFIED.map((form) => form.exec(text)).find(Boolean)?.groups ?? {};
  // "北京有哪些店铺" asks what a city has, and narrows no group.
  if (knownCity(head)) return undefined;
  const [[finder], [narrower]] = [rank(head + rest), rank(filter)];
  if (!reaches(finder, STANDS_ALONE) || !reaches(narrower, STANDS_ALONE)) return undefined;
  if (finder.agent === narrower.agent || !shareData(finder.agent, narrower.agent)) return undefined;
  return [
    { ...step(finder.agent, head + rest), report: false },
    { ...step(narrower.agent, text), dependent: true },
  ];
}

function shareData(one: AgentInfo, other: AgentInfo): boolean {
  return one.tools.some((tool) => other.tools.includes(tool));
}

function reaches(fit: Fit | undefined, score: number): fit is Fit {
  return fit !== undefined && fit.score >= score;
}

function step({ name }: AgentInfo, request: string): Step {
  return { agent: name, request, dependent: false, report: true };
}
