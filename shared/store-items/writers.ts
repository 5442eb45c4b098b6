import { column, rowWriter, type RowOf } from "../db/index.ts";
import { storeItems } from "./tables.ts";

// These go into the task store's batches. So each shares a commit with its run's history, and needs the run's lease.

const { tenant, namespace, key, value, digest, fields, paths, terms, createdBy, updatedBy } = storeItems.columns;
const { text, orNull, typed } = column;
const minutes = typed<number>("float8");

const writeColumns = {
  tenant,
  namespace,
  key,
  /** Null deletes the item. */
  value: orNull(value),
  digest,
  fields,
  paths,
  terms,
  createdBy,
  updatedBy,
  minutes: orNull(minutes),
  /** Where an earlier execution of the same call put the item, if this one differs from that. */
  formerNamespace: orNull(text),
  formerKey: orNull(text),
};
export type ItemWrite = RowOf<typeof writeColumns>;

const HERE = "(tenant, namespace, key) = (w.tenant, w.namespace, w.key)";
const FORMER = `(tenant, namespace, key) = (w.tenant, w."formerNamespace", w."formerKey")`;
const OPENED_AT = `coalesce(
  (select opened_at from taskfleet.store_items where (tenant, namespace) = (w.tenant, w.namespace) order by key limit 1),
  clock_timestamp())`;
const EXPIRES_AT = "now() + w.minutes * interval '1 minute'";
const SET_VALUE = `value = w.value, digest = w.digest, fields = w.fields, paths = w.paths, terms = w.terms,
  vectors = null, embedded_by = null, updated_by = w."updatedBy", updated_at = now(), expires_at = ${EXPIRES_AT}`;

/** A key that somebody else had used was not made up by this node, so a put under another key is another put. */
const IS_ANOTHER_PUT = `(w.namespace, w.key) <> (w."formerNamespace", w."formerKey") and (
  exists (select from taskfleet.store_items where ${FORMER} and created_by <> w."createdBy") or
  exists (select from taskfleet.store_items where ${HERE} and created_by <> w."createdBy"))`;

/**
 * One by one, since a batch may write an item several times. A put that is made again with a difference adds nothing:
 * its item takes the new key, and the new value only if nobody has put another since.
 */
export const writeItem = rowWriter(
  "write-store-items",
  writeColumns,
  (rows) => `
    declare w record;
    begin for w in select *, row_number() over () as place from ${rows} order by tenant, place loop
      delete from taskfleet.store_items where ${HERE} and (w.value is null or expires_at <= now());
      continue when w.value is null;
      if w."formerKey" is null or ${IS_ANOTHER_PUT} then
        insert into taskfleet.store_items (tenant, namespace, key, opened_at, value, digest, fields, paths, terms,
          created_by, updated_by, created_at, updated_at, expires_at)
        values (w.tenant, w.namespace, w.key, ${OPENED_AT}, w.value, w.digest, w.fields, w.paths, w.terms,
          w."createdBy", w."updatedBy", now(), now(), ${EXPIRES_AT})
        on conflict (tenant, namespace, key) do update set ${SET_VALUE};
      else
        update taskfleet.store_items set namespace = w.namespace, key = w.key, opened_at = ${OPENED_AT}
        where ${FORMER} and (namespace = w.namespace or updated_by = w."updatedBy")
          and not exists (select from taskfleet.store_items where ${HERE});
        update taskfleet.store_items set ${SET_VALUE} where ${HERE} and updated_by = w."updatedBy" and digest <> w.digest;
      end if;
    end loop; end`,
);

/** The vectors are in base64. An item that has changed since they were made does not take them. */
export const setVectors = rowWriter(
  "set-store-vectors",
  { tenant, namespace, key, digest, embeddedBy: text, vectors: text },
  (rows) => `
    update taskfleet.store_items i set vectors = decode(r.vectors, 'base64'), embedded_by = r."embeddedBy"
    from ${rows} where (i.tenant, i.namespace, i.key, i.digest) = (r.tenant, r.namespace, r.key, r.digest)`,
  { last: true },
);

/** Whoever holds an item's row is giving it a new time too, so the readers of a popular item do not wait for each other. */
export const refreshItem = rowWriter(
  "refresh-store-items",
  { id: column.bigint, minutes },
  (rows) => `
    update taskfleet.store_items i set expires_at = now() + free.minutes * interval '1 minute'
    from (select s.id, r.minutes from ${rows} join taskfleet.store_items s on s.id = r.id for update of s skip locked) free
    where i.id = free.id`,
);

export const ITEM_WRITERS = [writeItem, setVectors, refreshItem];
