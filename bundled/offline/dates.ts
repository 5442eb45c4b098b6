import { casual as english, Chrono, type ParsingComponents } from "chrono-node/en";
import { casual as chinese } from "chrono-node/zh/hans";
import { addDays, Day, dayOf } from "../places/days.ts";
import { COUNT, numberOf } from "./language.ts";
import type { Script } from "./script.ts";

/** Both days included. */
export interface Span {
  start: string;
  end: string;
}

type Parsed = Pick<ParsingComponents, "get" | "isCertain">;

/** Gives the span, or undefined if the words could mean more than one, or none. `from` is the date before it in the text. */
type Reading = (today: string, from: string) => Span | undefined;

/** A date with no year that is this recent means the one just past, and not next year's. */
const RECENT_DAYS = 14;
const one = (day: string): Span => ({ start: day, end: day });
const mondayOf = (day: string): string => addDays(day, -((new Date(day).getUTCDay() + 6) % 7));
const stepsIn = (words: string): number => (/last|上/i.test(words) ? -1 : (words.match(/next|下/gi)?.length ?? 0));

/** What chrono-node does not read, or would guess at. */
const forms: [RegExp, (match: string[]) => Reading][] = [
  [
    /\d{4}[-/.年]\d\d?[-/.月]\d\d?[日号]?/g,
    ([typed]) =>
      () =>
        optional(Day.safeParse(typed).data),
  ],
  [
    /(?<![\d/.-])(0?[1-9]|1[0-2])(?:\/|[.-](?=\d\d?[.-]\d))(?!0?\1\b)(0?[1-9]|1[0-2])\b(?:[/.-]\d+)?/g,
    () => () => undefined,
  ],
  [/\bday after tomorrow\b/gi, () => (today) => one(addDays(today, 2))],
  [/\bday before yesterday\b/gi, () => (today) => one(addDays(today, -2))],
  // Chrono would read the end of such a count, as the "one days" of "forty one days".
  [/\b(?:(?:\w+ty|hundred|thousand)[ -]\w+ (?:day|week)s?|\w+ (?:day|week)s? and a half)\b/gi, () => () => undefined],
  [
    /(?<!from )\b(?:now|currently|tonight|this (?:morning|afternoon|evening))\b|(?<!从)(?:现在|目前|当前)(?!所在|的?位置)/gi,
    () => one,
  ],
  [
    /\b(\d\d?)(?:st|nd|rd|th)? of (this|next|the) month\b/gi,
    ([, date, month = ""]) =>
      (today) =>
        optional(dayInMonth(today, stepsIn(month), Number(date))),
  ],
  [
    new RegExp(
      String.raw`(?:\b(?:next|coming) |未来|接下来的?|今后|最近|这)(${COUNT}|few|几) ?(?:days\b|天)|(${COUNT})(?:[ -]day(?= forecast| weather)|天[以之]?内)`,
      "gi",
    ),
    ([, count, other]) =>
      (today) => ({ start: today, end: addDays(today, numberOf((count ?? other ?? "").replace(/few|几/i, "3")) - 1) }),
  ],
  [
    /(?:\b(?:this|next|last|the) )?\bweekend\b|(?:[这本上]|下+)?个?周末/gi,
    ([words = ""]) =>
      (today) =>
        fromToday(today, addDays(mondayOf(today), 7 * stepsIn(words) + 5), 2),
  ],
  [
    /([这本上]|下+)?个?(?:周|星期|礼拜)([一二三四五六日天])(?!气)/g,
    ([, week, name = ""]) =>
      (today, from) => {
        const place = Math.min(6, "一二三四五六日天".indexOf(name));
        if (week) return one(addDays(mondayOf(today), 7 * stepsIn(week) + place));
        const day = addDays(mondayOf(from), place);
        return one(day < from ? addDays(day, 7) : day);
      },
  ],
  [
    /(?<!day,? (?:of )?)\b(?:this|next|last|rest of the) week\b(?!,? (?:on )?\w+day)|(?:[这本上]|下+|未来)[一个]?(?:周|星期)/gi,
    ([words = ""]) =>
      (today) =>
        fromToday(today, words.includes("未来") ? today : addDays(mondayOf(today), 7 * stepsIn(words)), 7),
  ],
];
const DAY_OF_MONTH = new RegExp(
  String.raw`\b(?:the )?(\d\d?)(?:st|nd|rd|th)\b(?! (?:of|street|st|ave|floor))|(?<![\d月])(${COUNT})[号日](?!游|线)`,
  "gi",
);

/** Chrono reads "March 5th", but not "March the 5th". */
const ARTICLE_IN_DATE =
  /(?<=\b(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:r?uary|ch|il|e|y|ust|t|tember|ober|ember)?\.? )the(?= \w+(?:st|nd|rd|th)\b)/gi;

/** Chrono takes these for dates: a bare "two days" for "in two days", say. */
const NO_DATE = /^(sun|now|现在|the day|for .*|\d+ ?[a-z]|(?!next|last|this|past|coming)\w+ (days?|weeks?))$/i;

interface Dates {
  /** In order, with undefined for one that is unclear. */
  spans: (Span | undefined)[];
  /** Where each begins. */
  offsets: number[];
  /** The text, with each date blanked out after a bar. */
  rest: string;
}

export function datesIn(text: string, today: string): Dates {
  const found: { index: number; read: Reading }[] = [];
  let rest = text.replaceAll(ARTICLE_IN_DATE, "   ");
  const take = (index: number, { length }: string, read: Reading) => {
    found.push({ index, read });
    rest = rest.slice(0, index) + "|".padEnd(length) + rest.slice(index + length);
  };

  for (const [form, reading] of forms)
    for (const match of rest.matchAll(form)) take(match.index, match[0], reading(match));
  for (const chrono of [chinese, english].map(withoutRanges)) {
    for (const result of chrono.parse(rest, noonOf(today), { forwardDate: true })) {
      if (NO_DATE.test(result.text) || isVerb(result.text, rest) || isOnlyTime(result.start)) continue;
      take(result.index, result.text, (_, from) => {
        // "Friday to Monday" is the Monday after that Friday.
        const isWeekday = /^(on )?\w+day$/i.test(result.text) && !result.start.isCertain("day");
        const { start, end } =
          (isWeekday && chrono.parse(result.text, noonOf(from), { forwardDate: true })[0]) || result;
        if (/second(s| from)|hour|minute|month|year|小时|分钟|个月/i.test(result.text)) return undefined;
        const [first, last] = [dayIn(start, today), dayIn(end ?? start, today)];
        return first && last ? { start: first, end: last } : undefined;
      });
    }
  }
  for (const match of rest.matchAll(DAY_OF_MONTH)) {
    take(match.index, match[0], (_, from) => optional(nextWithDate(from, numberOf(match[1] ?? match[2] ?? ""))));
  }

  const spans: (Span | undefined)[] = [];
  found.sort((a, b) => a.index - b.index);
  for (const { read } of found) spans.push(read(today, spans.at(-1)?.start ?? today));
  return { spans, offsets: found.map(({ index }) => index), rest };
}

/** The days that the request names, else the last that the user named, else a question. */
export function whichDays({ text, saidBefore, today, say, ask }: Script, question: string): Span {
  const read = (said: string): Span | undefined => {
    const { spans } = datesIn(said, today);
    const [first, last] = [spans[0], spans.at(-1)];
    return first && last && !spans.includes(undefined) ? { start: first.start, end: last.end } : undefined;
  };
  const dated = [text, ...saidBefore].find((said) => datesIn(said, today).spans.length > 0);
  if (dated === undefined) return ask(question, read);
  const unclear = say("Which date is that? Please give it as YYYY-MM-DD.", "请问具体是哪一天？请按 YYYY-MM-DD 填写。");
  return read(dated) ?? ask(unclear, read);
}

/** Chrono turns a range round if it ends before it starts, and that should be told to the user. */
function withoutRanges({ parsers, refiners }: Pick<Chrono, "parsers" | "refiners">): Chrono {
  return new Chrono({ parsers, refiners: refiners.filter((each) => !each.constructor.name.includes("DateRange")) });
}

function isVerb(word: string, text: string): boolean {
  return /^may$/i.test(word) && !/\bin may\b/i.test(text);
}

function isOnlyTime(date: Parsed): boolean {
  return (["day", "weekday", "month", "year"] as const).every((part) => !date.isCertain(part));
}

function dayIn(date: Parsed, today: string): string | undefined {
  if (!date.isCertain("day") && !date.isCertain("weekday")) return undefined;
  const [year, month, day] = [date.get("year") ?? 0, date.get("month") ?? 0, date.get("day") ?? 0];
  const lacksYear = date.isCertain("day") && !date.isCertain("year");
  const thisYear = Number(today.slice(0, 4));
  const choices = (lacksYear ? [thisYear - 1, thisYear, thisYear + 1] : [year]).map((each) => dayOf(each, month, day));
  return Day.safeParse(choices.find((each) => !lacksYear || each >= addDays(today, -RECENT_DAYS))).data;
}

function dayInMonth(today: string, monthsAhead: number, date: number): string | undefined {
  const month = Number(today.slice(0, 4)) * 12 + Number(today.slice(5, 7)) - 1 + monthsAhead;
  return Day.safeParse(dayOf(Math.floor(month / 12), (month % 12) + 1, date)).data;
}

function nextWithDate(from: string, date: number): string | undefined {
  return Array.from({ length: 62 }, (_, ahead) => addDays(from, ahead)).find((day) => Number(day.slice(8)) === date);
}

/** A period that has begun is wanted only from today on. */
function fromToday(today: string, start: string, length: number): Span {
  const end = addDays(start, length - 1);
  return { start: start < today && today <= end ? today : start, end };
}

function optional(day: string | undefined): Span | undefined {
  return day === undefined ? undefined : one(day);
}

/** In the machine's zone, which is the one that chrono-node counts days in. */
function noonOf(day: string): Date {
  return new Date(`${day}T12:00`);
}
