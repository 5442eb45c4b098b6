import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { z } from "zod";
import type { Client, Page, Task, Turn } from "../../../sdk/client/index.ts";
import { isFinal } from "../../../sdk/client/schemas.ts";
import { useSession } from "../session/session.tsx";
import { useStored } from "../session/stored.ts";

export interface Conversation {
  /** Oldest first. */
  tasks: Task[];
  turns: Turn[];
  hasEarlier: boolean;
}

/** A context's latest `length` requests. The fleet holds all of it, so any browser can open any conversation. */
export function useConversation(contextId: string | undefined, length: number) {
  const { client } = useSession();
  return useQuery({
    queryKey: ["conversation", contextId, length],
    queryFn: ({ client: cache, queryKey }) =>
      readConversation(client, contextId, length, cache.getQueryData<Conversation>(queryKey)),
    enabled: contextId !== undefined,
    placeholderData: keepPreviousData,
  });
}

async function readConversation(
  client: Client,
  contextId = "",
  length: number,
  known?: Conversation,
): Promise<Conversation> {
  const tasks = await readPages((cursor) => client.list({ contextId, parentId: "none", cursor }), length + 1);
  if (known && known.tasks.at(-1)?.id === tasks[0]?.id && known.tasks.every(({ state }) => isFinal(state)))
    return known;
  // After the tasks, so that it has the question of any task that asks.
  const turns = await readPages((cursor) => client.transcript(contextId, { cursor, limit: 200 }), Infinity);
  return { tasks: tasks.slice(0, length).toReversed(), turns, hasEarlier: tasks.length > length };
}

async function readPages<Item>(read: (cursor?: string) => Promise<Page<Item>>, enough: number): Promise<Item[]> {
  let { items, nextCursor } = await read();
  while (nextCursor && items.length < enough) {
    const page = await read(nextCursor);
    items = [...items, ...page.items];
    nextCursor = page.nextCursor;
  }
  return items;
}

const Recent = z.object({ contextId: z.string(), agent: z.string(), title: z.string() });
export type Recent = z.infer<typeof Recent>;

const MOST_RECENT = 30;

/** Latest first: a person's own conversations, or for a key, which many may share, those held in this browser. */
export function useRecent(): [Recent[], (conversation: Recent) => void] {
  const { client, account } = useSession();
  const [recent, store] = useStored(localStorage, `conversations.${account?.owner ?? ""}`, z.array(Recent), []);
  const own = useQuery({
    queryKey: ["contexts"],
    queryFn: () => client.contexts({ limit: MOST_RECENT }),
    enabled: account?.isPerson === true,
  });
  if (account?.isPerson) return [own.data?.items ?? [], () => {}];
  return [
    recent,
    ({ contextId, agent, title }) => {
      const known = recent.find((each) => each.contextId === contextId);
      const others = recent.filter((each) => each !== known);
      store([{ contextId, agent, title: known?.title ?? title.slice(0, 80) }, ...others].slice(0, MOST_RECENT));
    },
  ];
}
