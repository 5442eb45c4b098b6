// The items of each tenant's store, which graphs get as `config.store`. Nothing here loads LangGraph.

export { addressOf, decodeItem, decodeValue, encodeValue, labelsOf, namespaceOf } from "./encoding.ts";
export type { Address, StoredItem } from "./encoding.ts";
export { conditionsOf, fieldsOfValue, type Condition } from "./filter.ts";
export { deleteExpiredItems, deleteItems, listItems } from "./manage.ts";
export { findItem, findItems, findNamespaces, readItems, readSources, readVectors, type Selection } from "./read.ts";
export { ITEM_WRITERS, refreshItem, setVectors, writeItem, type ItemWrite } from "./writers.ts";
