import { useMutation } from "@tanstack/react-query";
import { dollars } from "../../../sdk/client/dollars.ts";
import type { AgentStatus, Metrics } from "../../../sdk/client/index.ts";
import type { MetricsPoint } from "../../../sdk/client/metrics.ts";
import { Badge } from "../parts/badge.tsx";
import { count, duration } from "../parts/figures.ts";
import { Icon } from "../parts/icon.tsx";
import { Empty, Panel, Table } from "../parts/layout.tsx";
import { Refused } from "../parts/notice.tsx";
import { href, type Query } from "../route.ts";
import { useSession } from "../session/session.tsx";

const COLUMNS = [
  "Agent",
  "Status",
  "#Backlog",
  "#Oldest wait",
  "#Running",
  "#Completed",
  "#Failed",
  "#p50",
  "#p95",
  "#Cost",
  "Activity",
];

export function AgentTable({ metrics, agents, query }: { metrics: Metrics; agents: AgentStatus[]; query: Query }) {
  const { client, may } = useSession();
  const mayPause = may("deployment");
  const toggle = useMutation({
    mutationFn: ({ name, paused }: AgentStatus) => (paused ? client.resumeAgent(name) : client.pauseAgent(name)),
  });

  return (
    <Panel title="Agents">
      <Refused error={toggle.error} />
      {metrics.agents.length === 0 ? (
        <Empty icon="fleet" title="No agent is registered">
          Agents appear once a worker starts.
        </Empty>
      ) : (
        <Table label="Agents" columns={mayPause ? [...COLUMNS, "#Action"] : COLUMNS}>
          {metrics.agents.map(
            ({
              agent,
              workers,
              backlog,
              oldestWaitMs,
              running,
              completed,
              failed,
              latencyMs,
              series,
              costUsd,
              unpricedCalls,
            }) => {
              const status = agents.find(({ name }) => name === agent);
              return (
                <tr key={agent}>
                  <th scope="row">
                    <a href={href("fleet", { ...query, agent })}>{agent}</a>
                  </th>
                  <td>
                    {workers === 0 ? (
                      <Badge tone="bad">No worker</Badge>
                    ) : status?.paused ? (
                      <Badge tone="warn">Paused</Badge>
                    ) : (
                      <Badge tone="good">Serving</Badge>
                    )}
                  </td>
                  <Tally tasks={backlog} agent={agent} state="open" />
                  <td className="figure">{backlog > 0 && duration(oldestWaitMs)}</td>
                  <Tally tasks={running} agent={agent} state="working" />
                  <Tally tasks={completed} agent={agent} state="completed" />
                  <Tally tasks={failed} agent={agent} state="failed" />
                  <td className="figure">{latencyMs && duration(latencyMs.p50)}</td>
                  <td className="figure">{latencyMs && duration(latencyMs.p95)}</td>
                  <Cost costUsd={costUsd} unpricedCalls={unpricedCalls} />
                  <td>
                    <Sparkline series={series} />
                  </td>
                  {mayPause && (
                    <td className="figure">
                      {status && (
                        <button
                          className="small"
                          aria-label={`${status.paused ? "Resume" : "Pause"} ${agent}`}
                          // A notice comes or goes and the rows move, so the second half of a double click would hit another agent.
                          onClick={({ detail: clicks }) => clicks < 2 && toggle.mutate(status)}
                        >
                          <Icon name={status.paused ? "play" : "pause"} />
                          {status.paused ? "Resume" : "Pause"}
                        </button>
                      )}
                    </td>
                  )}
                </tr>
              );
            },
          )}
        </Table>
      )}
    </Panel>
  );
}

/** A count that leads to such tasks. */
function Tally({ tasks, agent, state }: { tasks: number; agent: string; state: string }) {
  if (tasks === 0) return <td className="figure muted">0</td>;
  return (
    <td className="figure">
      <a
        className={state === "failed" ? "bad-text" : undefined}
        href={href("tasks", { agent, state, delegated: "yes" })}
      >
        {tasks.toLocaleString()}
      </a>
    </td>
  );
}

function Cost({ costUsd, unpricedCalls }: Pick<MetricsPoint, "costUsd" | "unpricedCalls">) {
  if (unpricedCalls === 0) return <td className="figure">{costUsd > 0 && dollars(costUsd)}</td>;
  return (
    <td className="figure" title={`${count(unpricedCalls, "model call")} of unknown cost`}>
      {costUsd > 0 ? `over ${dollars(costUsd)}` : dollars(null)}
    </td>
  );
}

function Sparkline({ series }: { series: MetricsPoint[] }) {
  const most = Math.max(1, ...series.map(({ completed, failed }) => completed + failed));
  const columns = (height: (point: MetricsPoint) => number) =>
    series.map((point, index) => `M${index + 0.5} 1v${-height(point) / most}`).join("");
  return (
    <svg
      className="sparkline"
      viewBox={`0 0 ${series.length} 1`}
      preserveAspectRatio="none"
      role="img"
      aria-label="Completed and failed tasks over time"
    >
      <path d={columns(({ completed, failed }) => completed + failed)} />
      <path className="bad-text" d={columns(({ failed }) => failed)} />
    </svg>
  );
}
