import { stemmer } from "stemmer";
import type { AgentInfo } from "../../sdk/index.ts";

const STOP_WORDS = new Set(
  `a about all also am an and any are as at be been but by can could did do does find for from get give had has have he hello
  her hey hi him his how i if in is it its just know let like me more much my need no not now of on one or our out please
  she should show so some tell than thank thanks that the their them then there these they this those to too up us want
  was we were what when where which who why will with would you your`.split(/\s+/),
);
const CHINESE_STOP_WORDS =
  /你好|您好|谢谢|请问|[帮给]我|帮忙|告诉|一[个下家些]|可以|什么|怎么样?|如何|[的了吗呢啊呀请我你是把和]/g;
const UNSPACED = /[\p{Script=Han}\p{Script=Hiragana}\p{Script=Katakana}]+/gu;

/** A text's terms, each with the share of a word that it stands for. */
type Terms = Map<string, number>;

/** Word stems and pairs of words; in Chinese, which has no spaces, characters and pairs of characters. */
export function termsOf(text: string): Terms {
  const plain = text
    .normalize("NFKC")
    .toLowerCase()
    .replaceAll(/[\w.+-]+@[\w.-]+/g, " email ")
    .replaceAll(/['’](s|m|d|ve|ll|re)\b/g, "")
    .replaceAll(/\bcan ?not\b/g, "cant")
    .replaceAll(/\bhelp me\b|['’]/g, "");
  const terms: Terms = new Map();

  const words = plain.replaceAll(UNSPACED, " ").match(/\p{L}+/gu) ?? [];
  const stems = words.map((word) => stemmer(word));
  for (const [index, word] of words.entries()) {
    const next = words[index + 1];
    if (!STOP_WORDS.has(word)) terms.set(`${stems[index]}`, 1);
    if (next && !(STOP_WORDS.has(word) && STOP_WORDS.has(next))) terms.set(`${stems[index]} ${stems[index + 1]}`, 0.5);
  }
  for (const run of plain.replaceAll(CHINESE_STOP_WORDS, " ").match(UNSPACED) ?? []) {
    const characters = Array.from(run);
    for (const [index, character] of characters.entries()) {
      terms.set(character, 0.25);
      if (index > 0) terms.set(`${characters[index - 1]}${character}`, 1);
    }
  }
  return terms;
}

/** A request says what it is about near its start, and reading more of a pasted document would only add noise. */
const MAX_LENGTH = 1000;
const PAIR = / |^\P{Script=Latin}{2}$/u;

export interface Fit {
  agent: AgentInfo;
  /** About 1 for each word that points clearly to this agent, and up to 3 more for repeating one of its examples. */
  score: number;
}

interface Card {
  agent: AgentInfo;
  sentences: Terms[];
  evidence: Terms;
}

/** Reading the cards costs far more than ranking a request by them. */
const readCards = new WeakMap<AgentInfo, Card>();

/** Gives the agents, best first. */
export type Ranking = (text: string) => Fit[];

/** Ranks agents by their cards alone: name, description, examples and tags. */
export function rankBySimilarity(agents: AgentInfo[]): Ranking {
  const cards = agents.map(cardOf);
  const totals: Terms = new Map();
  for (const { evidence } of cards)
    for (const [term, part] of evidence) totals.set(term, (totals.get(term) ?? 0) + part);

  return (text) => {
    const terms = termsOf(text.slice(0, MAX_LENGTH));
    const unknown = sum(terms, (term, size) => (totals.has(term) || size < 1 ? 0 : 1));
    const fits = cards.map(({ agent, sentences, evidence }) => {
      // As with inverse document frequency, a term counts for less the more of it the other cards have.
      const byTerms = sum(terms, (term, size) => {
        const own = evidence.get(term) ?? 0;
        return own && size * own * (own / (totals.get(term) ?? own)) ** 0.4;
      });
      const nearest = Math.max(0, ...sentences.map((sentence) => cosine(terms, sentence)));
      return { agent, score: (byTerms + 3 * nearest ** 3) / (1 + unknown) ** 0.25 };
    });
    return fits.toSorted((a, b) => b.score - a.score);
  };
}

function cardOf(agent: AgentInfo): Card {
  const known = readCards.get(agent);
  if (known) return known;
  // A name is less sure than a tag: "Mexico City" is no reason to choose `city`.
  const sentences = [agent.name, ...agent.examples, ...agent.description.split(/[.;:,。；，]/)].map(termsOf);
  const card = { agent, sentences, evidence: evidenceOf(sentences, agent.tags.map(termsOf)) };
  readCards.set(agent, card);
  return card;
}

/**
 * How surely each term points to a card. A tag is sure. A word in one long example may be incidental,
 * and grows surer with each example that repeats it, and the fewer examples there are.
 */
function evidenceOf(sentences: Terms[], tags: Terms[]): Terms {
  const evidence: Terms = new Map();
  const add = (term: string, part: number) => evidence.set(term, 1 - (1 - (evidence.get(term) ?? 0)) * (1 - part));
  const weight = Math.min(0.9, 2 / Math.sqrt(sentences.length));
  for (const terms of sentences) {
    const length = Math.max(
      1,
      sum(terms, (_, size) => size),
    );
    for (const term of terms.keys()) add(term, weight / Math.sqrt(length));
  }
  for (const terms of tags) {
    // A tag of two words is sure only as that pair, and a tag of several characters only as all of its pairs.
    const pairs = [...terms.keys()].filter((term) => PAIR.test(term));
    const whole = pairs.length > 0 ? pairs : [...terms.keys()];
    for (const term of whole) evidence.set(term, 1 / (terms.get(term) ?? 1) / whole.length);
  }
  return evidence;
}

function cosine(one: Terms, other: Terms): number {
  const shared = sum(one, (term, size) => (other.has(term) ? size : 0));
  return shared && shared / Math.sqrt(sum(one, (_, size) => size) * sum(other, (_, size) => size));
}

function sum(terms: Terms, value: (term: string, size: number) => number): number {
  let total = 0;
  for (const [term, size] of terms) total += value(term, size);
  return total;
}
