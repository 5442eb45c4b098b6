import type { Client } from "../../../sdk/client/index.ts";
import { localTime, printJson, printPage } from "./print.ts";
import type { ListOptions } from "./tasks.ts";

export async function listContextsCommand(
  client: Client,
  { json, user: userId, ...query }: ListOptions & { agent?: string; user?: string },
): Promise<void> {
  const page = await client.contexts({ ...query, userId });
  if (json) return printJson(page);
  printPage(page, "No conversations.", {
    ID: ({ id }) => id,
    UPDATED: ({ updatedAt }) => localTime(updatedAt),
    AGENT: ({ agent }) => agent,
    TITLE: ({ title }) => title,
  });
}
