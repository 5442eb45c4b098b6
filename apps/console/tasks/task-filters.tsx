import { useMutation } from "@tanstack/react-query";
import { useState } from "react";
import { z } from "zod";
import { GatewayError, type Client, type TaskQuery } from "../../../sdk/client/index.ts";
import { TaskState } from "../../../sdk/client/schemas.ts";
import { Refused } from "../parts/notice.tsx";
import { StateTabs } from "../parts/paging.tsx";
import { go, type Query } from "../route.ts";
import { useSession } from "../session/session.tsx";
import { useAgents } from "../session/use-agents.ts";

const PAGE_SIZE = 25;

export function filterOf({ state, agent, find, delegated, cursor }: Query): TaskQuery {
  const [, key, value = ""] = /^(?:metadata\.)?([^=\s]+)\s*=\s*(.+)$/.exec(find ?? "") ?? [];
  return {
    state: state === "open" ? state : TaskState.safeParse(state).data,
    agent,
    ...(key ? { metadata: { [key]: value } } : { contextId: find }),
    parentId: delegated ? undefined : "none",
    cursor,
    limit: PAGE_SIZE,
  };
}

export function TaskFilters({ query }: { query: Query }) {
  const { client } = useSession();
  const names = useAgents().data?.map(({ name }) => name) ?? [];
  const change = (changes: Query) => go("tasks", { ...query, ...changes, cursor: undefined });
  const search = useMutation({
    mutationFn: async (find: string) => ((await isTask(client, find)) ? go(`tasks/${find}`) : change({ find })),
  });

  return (
    <>
      <StateTabs path="tasks" query={query} groups={{ "": "All", open: "Open" }} states={TaskState.options} />
      <div className="actions">
        <Search key={query.find} initial={query.find ?? ""} onSearch={search.mutate} />
        <select
          aria-label="Agent"
          value={query.agent ?? ""}
          onChange={(event) => change({ agent: event.target.value })}
        >
          <option value="">All agents</option>
          {[...new Set([...names, query.agent])].map((name) => name && <option key={name}>{name}</option>)}
        </select>
        <label className="check">
          <input
            type="checkbox"
            checked={Boolean(query.delegated)}
            onChange={(event) => change({ delegated: event.target.checked ? "yes" : undefined })}
          />
          Include delegated tasks
        </label>
      </div>
      <Refused error={search.error} />
    </>
  );
}

function Search({ initial, onSearch }: { initial: string; onSearch(this: void, text: string): void }) {
  const [text, setText] = useState(initial);
  const words = "Task id, context id, or metadata as key=value";
  return (
    <form role="search" className="search" action={() => onSearch(text.trim())}>
      <input
        type="search"
        aria-label={words}
        placeholder={words}
        value={text}
        onChange={(event) => setText(event.target.value)}
      />
      <button>Find</button>
    </form>
  );
}

/** A context's id can look just like a task's. */
async function isTask(client: Client, id: string): Promise<boolean> {
  if (!z.uuid().safeParse(id).success) return false;
  try {
    return Boolean(await client.get(id));
  } catch (error) {
    if (error instanceof GatewayError && error.status === 404) return false;
    throw error;
  }
}
