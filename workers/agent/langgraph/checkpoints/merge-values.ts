import { isDeepStrictEqual } from "node:util";
import { Document } from "@langchain/core/documents";
import { BaseMessage } from "@langchain/core/messages";
import { fingerprint } from "../../../../shared/db/index.ts";
import { toJson } from "./to-json.ts";

// A three-way merge, as in version control, except that it cannot stop at a conflict: there the later task's value stands.

/** One value, as two tasks left it that both began from `base`. Ours is the task that completes later. */
export interface Sides {
  base: unknown;
  theirs: unknown;
  ours: unknown;
  /** What the channel's reducer, if it has one, makes of our updates after theirs, and of `base` written over ours. */
  reduced?: { replayed: unknown; restored: unknown } | undefined;
}

export interface MergeFacts {
  /** How many times each side wrote to the channel. */
  writes: { theirs: number; ours: number };
  /** Told of a number that both sides changed, and that was taken for a value to set and not for a sum. */
  onNumberReplaced(): void;
}

interface Merging extends MergeFacts {
  /** By our side of it, each merge that has begun. A value that holds itself, or holds another twice, meets one again. */
  begun: Map<unknown, { theirs: unknown; merged: unknown }>;
}

export function mergeValues(sides: Sides, facts: MergeFacts): unknown {
  return merge(sides, { ...facts, begun: new Map() });
}

function merge(sides: Sides, facts: Merging): unknown {
  const { base, theirs, ours } = sides;
  const begun = facts.begun.get(ours);
  if (begun && begun.theirs === theirs) return begun.merged;
  if (equal(base, ours)) return theirs;
  if (equal(base, theirs)) return ours;
  if (typeof ours !== "object" || ours === null) return mergeChanged(sides, facts, {});
  const record = {};
  Reflect.setPrototypeOf(record, isRecord(ours) ? Reflect.getPrototypeOf(ours) : null);
  const result: { theirs: unknown; merged: unknown } = { theirs, merged: isRecord(ours) ? record : ours };
  facts.begun.set(ours, result);
  return (result.merged = mergeChanged(sides, facts, record));
}

/** Two records are merged into `record`, which their members may refer to. */
function mergeChanged(sides: Sides, facts: Merging, record: object): unknown {
  const { base, theirs, ours, reduced } = sides;
  if (isRecord(theirs) && isRecord(ours)) {
    // The fields of two different things, such as the last order of each task, do not make a third.
    if (!equal(theirs.id, ours.id) && !equal(ours.id, memberOf(base, "id"))) return reduced?.replayed ?? ours;
    const fields = Object.fromEntries(mergeMembers([...keysOf(theirs), ...keysOf(ours)], sides, facts));
    return Object.defineProperties(record, Object.getOwnPropertyDescriptors(fields));
  }
  if (theirs instanceof Map && ours instanceof Map) {
    return new Map(mergeMembers<unknown>([...theirs.keys(), ...ours.keys()], sides, facts));
  }
  // A reducer that only takes the new value says nothing of how two new values go together.
  const onlyReplaces = equal(reduced?.replayed, ours) && (base === undefined || equal(reduced?.restored, base));
  if (reduced && !onlyReplaces) return reduced.replayed;

  if (Array.isArray(theirs) && Array.isArray(ours)) return mergeLists(itemsOf(base), theirs, ours, facts);
  if (theirs instanceof Set && ours instanceof Set) {
    return new Set(mergeLists(itemsOf(base), itemsOf(theirs), itemsOf(ours), facts));
  }
  if (typeof theirs === "number" && typeof ours === "number") return mergeNumbers(base, theirs, ours, facts);
  if (typeof base === "string" && theirs !== ours && addsTo(base, theirs) && addsTo(base, ours)) {
    return theirs + ours.slice(base.length);
  }
  return ours;
}

function mergeMembers<Key>(keys: Key[], { base, theirs, ours, reduced }: Sides, facts: Merging): [Key, unknown][] {
  return [...new Set(keys)].flatMap((key): [Key, unknown][] => {
    const at = (value: unknown): unknown => memberOf(value, key);
    const within = reduced && { replayed: at(reduced.replayed), restored: at(reduced.restored) };
    const merged = merge({ base: at(base), theirs: at(theirs), ours: at(ours), reduced: within }, facts);
    const isKept = has(base, key) ? has(theirs, key) && has(ours, key) : true;
    return merged === undefined && !isKept ? [] : [[key, merged]];
  });
}

/**
 * Nothing stored says whether a node added to a number or set it, and the sum of two ids or prices would be a value
 * that nobody wrote. So only a count is summed: both sides moved it the same way, by at most one with each write.
 */
function mergeNumbers(base: unknown, theirs: number, ours: number, facts: MergeFacts): number {
  if (typeof base === "number" && Math.sign(theirs - base) === Math.sign(ours - base)) {
    const counted = (value: number, writes: number) => Number.isInteger(value) && Math.abs(value - base) <= writes;
    if (counted(theirs, facts.writes.theirs) && counted(ours, facts.writes.ours)) return theirs + ours - base;
  }
  facts.onNumberReplaced();
  return ours;
}

/** "order-12" is not "order-1" with something added. */
function addsTo(base: string, text: unknown): text is string {
  if (base === "" || typeof text !== "string" || !text.startsWith(base)) return false;
  return !/\w\w/.test(text.slice(base.length - 1, base.length + 1));
}

/** An item that either side removed is gone. All that either added is there, theirs first, even if both added the same. */
function mergeLists(baseList: unknown[], theirList: unknown[], ourList: unknown[], facts: Merging): unknown[] {
  const field = namingField([baseList, theirList, ourList]);
  const [base, theirs, ours] = [keyed(baseList, field), keyed(theirList, field), keyed(ourList, field)];
  const isRewritten = (side: Keyed): boolean => side.size > 0 && ![...side.keys()].some((key) => base.has(key));
  // Each task made its own plan, say, or its own search results.
  if (base.size > 0 && isRewritten(theirs) && isRewritten(ours) && !BaseMessage.isInstance(ourList[0])) return ourList;

  const isShared = (key: string): boolean => base.has(key) && theirs.has(key) && ours.has(key);
  const orderIn = (side: Keyed): string[] => [...side.keys()].filter(isShared);
  const order = orderIn(isDeepStrictEqual(orderIn(ours), orderIn(base)) ? theirs : ours);
  const additions = [theirs, ours].map((side) => addedBefore(side, base, isShared));
  const added = (key: string | undefined): unknown[] => additions.flatMap((side) => side.get(key) ?? []);
  const shared = (key: string) => merge({ base: base.get(key), theirs: theirs.get(key), ours: ours.get(key) }, facts);
  return [...order.flatMap((key) => [...added(key), shared(key)]), ...added(undefined)];
}

type Keyed = Map<string, unknown>;

/** A side's new items, under the key of the next item that stays. Those at the end are under `undefined`. */
function addedBefore(side: Keyed, base: Keyed, stays: (key: string) => boolean): Map<string | undefined, unknown[]> {
  const groups = new Map<string | undefined, unknown[]>();
  let group: unknown[] = [];
  for (const [key, item] of side) {
    if (!base.has(key)) group.push(item);
    else if (stays(key)) {
      groups.set(key, group);
      group = [];
    }
  }
  return groups.set(undefined, group);
}

/** The field by which an item is known after an edit: `id`, or else the first text that no two items of a list share. */
function namingField(lists: unknown[][]): string | undefined {
  const sample = lists[0]?.[0];
  if (!isRecord(sample)) return undefined;
  if (sample.id !== undefined) return "id";
  const isUnique = (field: string) =>
    lists.every((list) => new Set(list.map((item) => memberOf(item, field))).size === list.length);
  return Object.keys(sample).find((field) => typeof sample[field] === "string" && isUnique(field));
}

/** Equal items are told apart by their number, so that a second bottle of wine is not taken for the first. */
function keyed(list: unknown[], field: string | undefined): Keyed {
  const seen = new Map<string, number>();
  return new Map(
    list.map((item) => {
      const name = fingerprint(comparable(identityOf(item, field)));
      seen.set(name, (seen.get(name) ?? 0) + 1);
      return [`${name}/${seen.get(name)}`, item];
    }),
  );
}

function identityOf(item: unknown, field: string | undefined): unknown {
  if (BaseMessage.isInstance(item)) return item.id ?? [item.type, item.content];
  if (item instanceof Document) return item.id ?? item;
  return (field === undefined ? undefined : memberOf(item, field)) ?? item;
}

function isRecord(value: unknown): value is Record<string, unknown> {
  if (typeof value !== "object" || value === null) return false;
  const prototype = Reflect.getPrototypeOf(value);
  return prototype === Object.prototype || prototype === null;
}

/** By what would be stored, since `isDeepStrictEqual` tells no two `Headers` apart, and no invalid date is like itself. */
function equal(one: unknown, other: unknown): boolean {
  return Object.is(one, other) || isDeepStrictEqual(comparable(one), comparable(other));
}

/** A channel's default has never been stored, and may be anything. */
function comparable(value: unknown): unknown {
  return toJson(value, { lenient: true });
}

function keysOf(record: object): PropertyKey[] {
  return Reflect.ownKeys({ ...record });
}

function has(value: unknown, key: unknown): boolean {
  if (value instanceof Map) return value.has(key);
  return isRecord(value) && isKey(key) && Object.hasOwn(value, key);
}

function isKey(key: unknown): key is string | symbol {
  return typeof key === "string" || typeof key === "symbol";
}

function memberOf(value: unknown, key: unknown): unknown {
  if (value instanceof Map) return value.get(key);
  return isRecord(value) && isKey(key) && Object.hasOwn(value, key) ? Reflect.get(value, key) : undefined;
}

function itemsOf(value: unknown): unknown[] {
  return Array.isArray(value) || value instanceof Set ? Array.from<unknown>(value) : [];
}
