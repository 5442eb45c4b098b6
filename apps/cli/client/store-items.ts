import type { Client } from "../../../sdk/client/index.ts";
import { brief, localTime, print, printJson, printPage, type Output } from "./print.ts";
import type { ListOptions } from "./tasks.ts";

export async function listCommand(client: Client, namespace = "", { json, ...query }: ListOptions): Promise<void> {
  const page = await client.storeItems(namespace === "" ? [] : namespace.split("."), query);
  if (json) return printJson(page);
  printPage(page, "No items.", {
    NAMESPACE: (item) => item.namespace.join("."),
    KEY: ({ key }) => key,
    UPDATED: ({ updatedAt }) => localTime(updatedAt),
    VALUE: ({ value }) => brief(JSON.stringify(value)),
  });
}

export async function deleteCommand(client: Client, namespace: string, { key, json }: Output & { key?: string }) {
  const { count } = await client.deleteStoreItems(namespace.split("."), key);
  if (json) printJson({ count });
  else print(`Deleted ${count} ${count === 1 ? "item" : "items"}.`);
}
