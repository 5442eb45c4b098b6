import { useQuery } from "@tanstack/react-query";
import type { Task } from "../../../sdk/client/index.ts";
import { isFinal } from "../../../sdk/client/schemas.ts";
import { StateBadge } from "../parts/badge.tsx";
import { between, duration } from "../parts/figures.ts";
import { Empty, Page, Table } from "../parts/layout.tsx";
import { Loaded } from "../parts/loaded.tsx";
import { Pager } from "../parts/paging.tsx";
import { Relative } from "../parts/time.tsx";
import { href, type Query } from "../route.ts";
import { useSession } from "../session/session.tsx";
import { filterOf, TaskFilters } from "./task-filters.tsx";
import { Waiting } from "./waiting.tsx";

export function TasksPage({ query }: { query: Query }) {
  const { client } = useSession();
  const filter = filterOf(query);
  const tasks = useQuery({ queryKey: ["tasks", filter], queryFn: () => client.list(filter) });

  return (
    <Page title="Tasks" lead="What the fleet has been asked, newest first.">
      <TaskFilters query={query} />
      <Loaded query={tasks} what="the tasks">
        {({ items, nextCursor }) => (
          <>
            {items.length > 0 ? (
              <div className="card task-list">
                <Table label="Tasks" columns={["Request", "State", "Agent", "Note", "#Took", "#Created"]}>
                  {items.map((task) => (
                    <TaskRow key={task.id} task={task} />
                  ))}
                </Table>
              </div>
            ) : Object.keys(query).length > 0 ? (
              <Empty icon="search" title="No task matches">
                <a href={href("tasks")}>Clear the filters</a>
              </Empty>
            ) : (
              <Empty icon="tasks" title="No tasks yet">
                <a href={href("chat")}>Ask an agent something</a>, or send a request to <code>POST /api/tasks</code>.
              </Empty>
            )}
            <Pager path="tasks" query={query} nextCursor={nextCursor} />
          </>
        )}
      </Loaded>
    </Page>
  );
}

export const titleOf = ({ input }: Task): string =>
  (input.text.trim() || JSON.stringify(input.data))?.slice(0, 200) || "A request with no text";

function TaskRow({ task }: { task: Task }) {
  const { id, parentId, state, agent, waiting, error, createdAt, updatedAt } = task;
  return (
    <tr>
      <td className="fills">
        <a className="row-link clipped" href={href(`tasks/${id}`)}>
          {parentId && <span className="tag">delegated</span>} {titleOf(task)}
        </a>
      </td>
      <td>
        <StateBadge state={state} />
      </td>
      <td>{agent}</td>
      <td>
        {waiting ? (
          <Waiting task={task} />
        ) : (
          error && (
            <span className="clipped cause" title={error.message}>
              {error.message}
            </span>
          )
        )}
      </td>
      <td className="figure">{isFinal(state) && duration(between(createdAt, updatedAt))}</td>
      <td className="figure muted">
        <Relative time={createdAt} />
      </td>
    </tr>
  );
}
