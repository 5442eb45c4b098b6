import { z } from "zod";
import type { StoreOptions } from "../../../../sdk/index.ts";
import { fingerprint, type Queryable } from "../../../../shared/db/index.ts";
import { queryTermsOf, termsOf } from "../../../../shared/knowledge/index.ts";
import type { Settings } from "../../../../shared/settings/index.ts";
import {
  decodeValue,
  fieldsOfValue,
  findItem,
  findItems,
  findNamespaces,
  readItems,
  refreshItem,
  writeItem,
  type Address,
} from "../../../../shared/store-items/index.ts";
import { checkBytes, LIMITS } from "../../limits.ts";
import type { Run } from "../../run/run.ts";
import { chooseEmbedder, type Embedder } from "./embedder.ts";
import { indexedTexts } from "./indexed-texts.ts";
import { Meaning, type Ranked } from "./meaning.ts";
import { fixedPrefix, listed, type Read, type Search, type Write } from "./operations.ts";

/** The terms of a longer text would take long to find, and most would be there already. */
const MAX_TERMS_TEXT = 32_768;

/** The result of any read, as a history and a trace keep it. */
export const Found = z.object({
  items: z
    .array(
      z.object({
        id: z.string(),
        namespace: z.string(),
        key: z.string(),
        value: z.string(),
        createdAt: z.string(),
        updatedAt: z.string(),
        score: z.number().optional(),
      }),
    )
    .optional(),
  namespaces: z.array(z.string()).optional(),
});
export type Found = z.infer<typeof Found>;

/** A write, with the call that makes it. */
export interface Change extends Write {
  /** The key of the call, and what all the keys of its node's writes begin with. */
  call: string;
  node: string;
  /** Where an earlier execution of the call put its item, if this one differs from that. */
  former?: Address;
}

/** Where one run's store has its items. */
export interface Items {
  read(read: Read): Promise<Found>;
  /** Adds the change to the journal before it returns, and resolves once that is committed. */
  write(change: Change): Promise<void>;
}

/** Gives the way to open the tenant's items in Postgres for a run. */
export function storedItems(
  db: Queryable,
  settings: Pick<Settings, "model" | "embeddings">,
  options: StoreOptions = {},
): (run: Run) => Items {
  const embedder = chooseEmbedder(options.index, settings);
  return (run) => new StoredItems(run, db, options, embedder);
}

class StoredItems implements Items {
  readonly #run: Run;
  readonly #db: Queryable;
  readonly #options: StoreOptions;
  readonly #meaning: Meaning | undefined;

  constructor(run: Run, db: Queryable, options: StoreOptions, embedder: Embedder | undefined) {
    this.#run = run;
    this.#db = db;
    this.#options = options;
    this.#meaning = embedder && new Meaning(run, db, embedder, options.index?.fields);
  }

  async read(read: Read): Promise<Found> {
    const [run, db] = [this.#run, this.#db];
    const { tenant } = run.request;
    if (read.type === "listNamespaces") {
      return { namespaces: listed(read, await run.read(findNamespaces(db, tenant, fixedPrefix(read)))) };
    }
    const items =
      read.type === "get" ? [(await run.read(findItem(db, tenant, read))) ?? []].flat() : await this.#search(read);
    const { minutes, refreshOnRead = true } = this.#options.ttl ?? {};
    if (minutes !== undefined && refreshOnRead && items.length > 0) {
      for (const { id } of items) run.journal.add(refreshItem({ id, minutes }), "state");
      run.journal.saveSoon();
    }
    return { items };
  }

  async #search({ prefix, conditions, query, limit, offset }: Search): Promise<Required<Found>["items"]> {
    const [run, db] = [this.#run, this.#db];
    const selection = { tenant: run.request.tenant, prefix, conditions };
    const byWords = async (): Promise<Ranked[]> => {
      const terms = queryTermsOf(query?.slice(0, MAX_TERMS_TEXT) ?? "");
      return (await run.read(findItems(db, selection, { terms, limit, offset }))).map((id) => ({ id }));
    };
    const byMeaning = query?.trim() ? await this.#meaning?.rank(selection, query) : undefined;
    const page = byMeaning?.slice(offset, limit === null ? undefined : offset + limit) ?? (await byWords());
    if (page.length === 0) return [];
    const scores = new Map(page.map(({ id, score }) => [id, score]));
    const { items, whole } = await run.read(readItems(db, [...scores.keys()], LIMITS.storeSearch.bytes));
    if (!whole) checkBytes(LIMITS.storeSearch, Infinity);
    return items.map((item) => ({ ...item, score: scores.get(item.id) }));
  }

  async write({ namespace, key, value, paths, call, node, former }: Change): Promise<void> {
    const { tenant, scope } = this.#run.claim.task;
    const { index, ttl } = this.#options;
    const decoded = decodeValue(value ?? "{}");
    const words = indexedTexts(decoded, paths ?? index?.fields).join("\n");
    const item = { namespace, key, paths, digest: fingerprint([value, paths]) };
    const row = writeItem({
      ...item,
      tenant,
      value,
      fields: fieldsOfValue(decoded),
      // In the JSON of a whole value, the letter of an escape would join the word after it.
      terms: [...new Set(termsOf(words.slice(0, MAX_TERMS_TEXT).replaceAll(/\\[nrt]/g, " ")))],
      createdBy: fingerprint([scope, node]),
      updatedBy: fingerprint([scope, call]),
      minutes: ttl?.minutes ?? null,
      formerNamespace: former?.namespace ?? null,
      formerKey: former?.key ?? null,
    });
    this.#run.journal.add(row, "state");
    await this.#run.save();
    if (value !== null && !former) await this.#meaning?.add({ ...item, value });
  }
}
