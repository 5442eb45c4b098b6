import { crc32 } from "node:zlib";
import { contentCache } from "../cache.ts";
import { idOf } from "../digest.ts";
import type { Origin } from "../pack.ts";
import { LARGE_LENGTH, MARK, referenceTo, weigh } from "../references.ts";
import { escapeMarks, isFile, REST } from "./format.ts";

export interface Piece {
  id: string;
  text: string;
  isFile: boolean;
  /** Those that its text refers to. */
  pieces: Piece[];
}

/** Some JSON, and the pieces that it refers to. */
export interface Cut {
  text: string;
  pieces: Piece[];
  /** About its length with all those in place. */
  weight: number;
  /** Decides whether a piece ends with it. */
  checksum?: number;
  /** The piece that it last began, which saves digesting that again. */
  began?: { members: Cut[]; enclose: Enclose; origin: Origin; reference: Cut };
}

/** A piece has about this length. The end of a value, which each version repeats, is shorter. */
const PIECE_LENGTH = 1024;
/** Of a piece that holds only references. */
const INDEX_LENGTH = PIECE_LENGTH / 4;
/** A value above this weight gets longer pieces, so that it does not take tens of thousands of rows. */
const HEAVY = 2 * 1024 * 1024;
const HEAVY_PIECE_LENGTH = 32 * PIECE_LENGTH;
/** A record with more fields than this is taken for a collection, which may grow. */
const FEW_FIELDS = 16;

/** A text is divided at the ends of lines, so that its pieces stay the same when more is put before them. */
const LINES = /[^]{127,511}?\n|[^]{1,512}/g;
const LONG_STRETCHES = /[^]{1,8192}/g;

type Enclose = (members: string[]) => string;
const asList: Enclose = (items) => `[${items.join(",")}]`;
const asRecord: Enclose = (fields) => `{${fields.join(",")}}`;
const asText: Enclose = (stretches) => `"${stretches.map((quoted) => quoted.slice(1, -1)).join("")}"`;
const asIndex: Enclose = (references) => `{"${MARK}":${asList(references)}}`;

/** Most of a version is made of the very objects that the last one had. */
const earlier = new WeakMap<object, { origin: Origin; cut: Cut }>();
/** And of the same short strings, which are known here by their content. */
const shortTexts = contentCache<Cut>({ maxSize: 8 * 1024 * 1024, sizeCalculation: ({ text }) => text.length });
/** A list of shorter strings has too few pieces for it to matter. */
const WORTH_KNOWING = 64;

/** Cuts a JSON value, no part of which may ever change. A small one becomes its plain JSON, with no pieces. */
export function cutValue(value: unknown, origin: Origin, field = ""): Cut {
  if (typeof value === "string") return cutText(value, origin, field);
  if (typeof value !== "object" || value === null) return plain(jsonOf(value ?? null));
  const known = earlier.get(value);
  if (known && isSameContext(known.origin, origin)) return known.cut;
  const cut = Array.isArray(value) ? cutList(value, origin) : cutRecord(value, origin);
  earlier.set(value, { origin, cut });
  return cut;
}

function cutText(text: string, origin: Origin, field: string): Cut {
  if (text.length < 2 * PIECE_LENGTH) return cutShortText(text);
  // A file is kept whole, so it is the same large value as in the request that brought it.
  if (isFile(text, field) && isStorableAsItIs(text)) {
    return refer({ id: idOf(text, origin), text, isFile: true, pieces: [] }, text.length);
  }
  const stretches = text.match(text.length > HEAVY ? LONG_STRETCHES : LINES) ?? [];
  return divide(stretches.map(cutShortText), asText, origin);
}

function cutShortText(text: string): Cut {
  if (text.length < WORTH_KNOWING || text.length >= 2 * PIECE_LENGTH) return plain(jsonOf(text));
  let cut = shortTexts.get(text);
  // The key is a copy, since a stretch would keep the whole of its text in memory.
  if (!cut) shortTexts.set(structuredClone(text), (cut = plain(jsonOf(text))));
  return cut;
}

function isSameContext(one: Origin, other: Origin): boolean {
  return one.contextId === other.contextId && one.tenant === other.tenant;
}

function isStorableAsItIs(text: string): boolean {
  return !text.includes("\0") && !text.includes(MARK) && text.isWellFormed();
}

function cutList(list: unknown[], origin: Origin): Cut {
  const items = list.map((item) => cutValue(item, origin));
  return weightOf(items) < PIECE_LENGTH ? enclosed(items, asList) : divide(items, asList, origin);
}

function cutRecord(record: object, origin: Origin): Cut {
  const entries = Object.entries(record).filter(([, value]) => value !== undefined);
  if (entries.length <= FEW_FIELDS && isLight(record)) return plain(jsonOf(record));
  const fields = entries.map(([name, value]): Cut => {
    const { text, pieces, weight } = cutValue(value, origin, name);
    return { text: `${jsonOf(name)}:${text}`, pieces, weight: weight + name.length };
  });
  const whole = enclosed(fields, asRecord);
  const longest = fields.length > FEW_FIELDS ? PIECE_LENGTH : LARGE_LENGTH;
  return whole.text.length < longest ? whole : divide(fields, asRecord, origin);
}

/** It looks no further than it must, since a record may hold a long list whose items are cut already. */
function isLight(record: object): boolean {
  const isLong = (value: unknown): boolean => Array.isArray(value) && value.length > FEW_FIELDS;
  return !Object.values(record).some(isLong) && weigh(record) < PIECE_LENGTH;
}

/** Puts the members in pieces, and the references to those in further pieces, until few are left. */
function divide(members: Cut[], enclose: Enclose, origin: Origin): Cut {
  const isHeavy = members.reduce((sum, { text }) => sum + text.length, 0) > HEAVY;
  const { references, rest } = gather(members, enclose, isHeavy ? HEAVY_PIECE_LENGTH : PIECE_LENGTH, origin);
  if (references.length === 0) return enclosed(rest, enclose);
  const top: Cut[] = [];
  for (let level = references; level.length > 0;) {
    const indexed = gather(level, asIndex, INDEX_LENGTH, origin);
    top.unshift(...indexed.rest);
    level = indexed.references;
  }
  const end = enclosed(rest, enclose);
  return enclosed([enclosed(top, asList), end], ([list, last]) => `{"${MARK}":${list},"${REST}":${last}}`);
}

function gather(members: Cut[], enclose: Enclose, length: number, origin: Origin): { references: Cut[]; rest: Cut[] } {
  const references: Cut[] = [];
  let open: Cut[] = [];
  let filled = 0;
  for (const member of members) {
    open.push(member);
    filled += member.text.length;
    member.checksum ??= crc32(member.text);
    // An item with a file always ends a piece. In the rest, each version would have it read anew.
    const isLarge = enclose !== asIndex && member.weight >= Math.max(LARGE_LENGTH, length);
    const isEnd = filled >= length / 4 && member.checksum % length < member.text.length;
    if (!isLarge && !isEnd && filled < 4 * length) continue;
    references.push(pieceOf(open, enclose, origin));
    [open, filled] = [[], 0];
  }
  return { references, rest: open };
}

function pieceOf(members: Cut[], enclose: Enclose, origin: Origin): Cut {
  const began = members[0]?.began;
  const isAlike =
    began?.enclose === enclose && began.members.length === members.length && isSameContext(began.origin, origin);
  if (isAlike && began.members.every((each, place) => each === members[place])) return began.reference;
  const { text, pieces, weight } = enclosed(members, enclose);
  const reference = refer({ id: idOf(text, origin), text, isFile: false, pieces }, weight);
  if (members[0]) members[0].began = { members, enclose, origin, reference };
  return reference;
}

function refer(piece: Piece, weight: number): Cut {
  return { text: `"${referenceTo(piece.id, weight)}"`, pieces: [piece], weight };
}

function enclosed(members: Cut[], enclose: Enclose): Cut {
  const text = enclose(members.map((member) => member.text));
  return { text, pieces: members.flatMap(({ pieces }) => pieces), weight: weightOf(members) };
}

function weightOf(members: Cut[]): number {
  return members.reduce((sum, { weight }) => sum + weight, 0);
}

function plain(text: string): Cut {
  return { text, pieces: [], weight: text.length };
}

function jsonOf(value: unknown): string {
  return escapeMarks(JSON.stringify(value));
}
