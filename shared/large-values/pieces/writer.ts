import { NIL } from "uuid";
import { column, rowWriter, type Lifetime, type PendingRow, type Queryable } from "../../db/index.ts";
import type { Origin } from "../pack.ts";
import { referencesIn } from "../references.ts";
import { rememberValue } from "../unpack.ts";
import { cutValue, type Piece } from "./cut.ts";

const { text, uuid, packed } = column;

/** With fewer pieces than this, sending them all is cheaper than a round trip to ask which are needed. */
const WORTH_ASKING = 24;
const LIFETIMES = ["context", "tree"] as const;

const putPiece = rowWriter(
  "put-pieces",
  { id: text, contextId: text, tenant: text, keeper: uuid, value: text },
  (rows) => `
    insert into taskfleet.large_values as v (id, context_id, tenant, keepers, value)
    select id, "contextId", tenant, array_agg(keeper), min(value) from ${rows} group by id, "contextId", tenant
    on conflict (id, context_id, tenant) do update set keepers = v.keepers || excluded.keepers
      where not v.keepers @> excluded.keepers`,
);

/** Packing the row stores the file, and sends it only if the context lacks it. That leaves its statement nothing to do. */
const fileKeeper = (lifetime: Lifetime) =>
  rowWriter(
    `keep-${lifetime}-files`,
    { file: packed(text, lifetime) },
    (rows) => `delete from taskfleet.large_values using ${rows} where false`,
  );
const keepFile = { context: fileKeeper("context"), tree: fileKeeper("tree") };

export const PIECE_WRITERS = [putPiece, keepFile.context, keepFile.tree];

const FIND_KEPT = `
  select id from taskfleet.large_values where id = any($1) and context_id = $2 and tenant = $3 and keepers && $4::uuid[]`;

/**
 * Cuts the values of one run, and gives the rows for those of their pieces that are not stored yet. A piece is never
 * stored before all that it refers to, and none is deleted while a task that it is kept for is open.
 */
export class PieceWriter {
  readonly #origin: Origin;
  readonly #db: Queryable | undefined;
  readonly #kept = { context: new Set<string>(), tree: new Set<string>() };
  #wanted: Record<Lifetime, Piece[]> = { context: [], tree: [] };

  /** Without a `db` to ask, it takes for new every piece that it has not met. */
  constructor({ tenant, contextId, rootId }: Origin, db?: Queryable) {
    this.#origin = { tenant, contextId, rootId };
    this.#db = db;
  }

  /** The text to store for a JSON value, no part of which may ever change. `joinValues` gives the value back. */
  cut(value: unknown, lifetime: Lifetime): string {
    const { text, pieces } = cutValue(value, this.#origin);
    for (const piece of pieces) this.#wanted[lifetime].push(piece);
    return text;
  }

  /** Is told of a text that was read from a row with this lifetime, which proves that its pieces are stored. */
  found(text: string, lifetime: Lifetime): void {
    for (const { id } of referencesIn(text)) this.#kept[lifetime].add(id);
  }

  /** The rows that all which was cut before this call needs. They must be stored in this order, and before those texts. */
  async takeRows(): Promise<PendingRow[]> {
    const wanted = this.#wanted;
    this.#wanted = { context: [], tree: [] };
    const rows: PendingRow[] = [];
    for (const lifetime of LIFETIMES) {
      if (wanted[lifetime].length === 0) continue;
      await this.#askWhichAreKept(wanted[lifetime], lifetime);
      for (const piece of wanted[lifetime]) this.#addRows(rows, piece, lifetime);
    }
    return rows;
  }

  #addRows(rows: PendingRow[], piece: Piece, lifetime: Lifetime): void {
    if (this.#isKept(piece, lifetime)) return;
    const { id, text, isFile, pieces } = piece;
    for (const inner of pieces) this.#addRows(rows, inner, lifetime);
    this.#kept[lifetime].add(id);
    rememberValue(id, text);
    const { contextId, tenant } = this.#origin;
    const keeper = this.#keeperFor(lifetime);
    rows.push(isFile ? keepFile[lifetime]({ file: text }) : putPiece({ id, contextId, tenant, keeper, value: text }));
  }

  /** From the top down, since a piece that is kept stands for all that it refers to. */
  async #askWhichAreKept(wanted: Piece[], lifetime: Lifetime): Promise<void> {
    const { contextId, tenant } = this.#origin;
    const unknownOf = (pieces: Piece[]) => [...new Set(pieces)].filter((piece) => !this.#isKept(piece, lifetime));
    for (let level = unknownOf(wanted); this.#db && this.#countUnknown(level, lifetime) >= WORTH_ASKING;) {
      const values = [level.map(({ id }) => id), contextId, tenant, [NIL, this.#keeperFor(lifetime)]];
      // If Postgres is away, the write that follows waits for it. Sending a piece again does no harm.
      const kept = await this.#db.query<{ id: string }>({ name: "find-kept", text: FIND_KEPT, values }).catch(() => {});
      if (!kept) return;
      for (const { id } of kept.rows) this.#kept[lifetime].add(id);
      level = unknownOf(unknownOf(level).flatMap(({ pieces }) => pieces));
    }
  }

  #countUnknown(pieces: Piece[], lifetime: Lifetime): number {
    let count = 0;
    for (const piece of pieces) {
      if (count >= WORTH_ASKING) break;
      if (!this.#isKept(piece, lifetime)) count += 1 + this.#countUnknown(piece.pieces, lifetime);
    }
    return count;
  }

  #isKept({ id }: Piece, lifetime: Lifetime): boolean {
    return this.#kept.context.has(id) || this.#kept[lifetime].has(id);
  }

  #keeperFor(lifetime: Lifetime): string {
    return lifetime === "tree" ? this.#origin.rootId : NIL;
  }
}
