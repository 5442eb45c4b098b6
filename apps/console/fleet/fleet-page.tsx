import { keepPreviousData, useMutation, useQuery } from "@tanstack/react-query";
import type { AgentStatus, Metrics } from "../../../sdk/client/index.ts";
import { MetricsWindow, type Figures } from "../../../sdk/client/metrics.ts";
import { count, duration } from "../parts/figures.ts";
import { Icon } from "../parts/icon.tsx";
import { Page } from "../parts/layout.tsx";
import { Loaded } from "../parts/loaded.tsx";
import { Notice, Refused } from "../parts/notice.tsx";
import { Tabs } from "../parts/paging.tsx";
import { go, type Query } from "../route.ts";
import { useSession } from "../session/session.tsx";
import { useAgents } from "../session/use-agents.ts";
import { AgentTable } from "./agent-table.tsx";
import { Trends } from "./trends.tsx";
import { Workers } from "./workers.tsx";

const WINDOWS: Record<MetricsWindow, string> = {
  "15m": "15 minutes",
  "1h": "1 hour",
  "24h": "24 hours",
  "7d": "7 days",
};

export function FleetPage({ query }: { query: Query }) {
  const { client, may } = useSession();
  const window = MetricsWindow.catch("1h").parse(query.window);
  const agents = useAgents().data ?? [];
  const metrics = useQuery({
    queryKey: ["metrics", window],
    queryFn: () => client.metrics({ window }),
    placeholderData: keepPreviousData,
  });
  const queues = useMutation({ mutationFn: () => client.signInToQueues(), onSuccess: (url) => location.assign(url) });

  return (
    <Page
      title="Fleet"
      lead="Load and health, agent by agent."
      actions={
        may("deployment") && (
          <button onClick={() => queues.mutate()}>
            <Icon name="external" />
            Bull Board
          </button>
        )
      }
    >
      <Refused error={queues.error} />
      <Loaded query={metrics} what="the metrics">
        {(loaded) => {
          const chosen = loaded.agents.find(({ agent }) => agent === query.agent);
          return (
            <>
              <Warnings metrics={loaded} agents={agents} />
              <div className="actions">
                <select
                  aria-label="Agent"
                  value={chosen?.agent ?? ""}
                  onChange={(event) => go("fleet", { ...query, agent: event.target.value })}
                >
                  <option value="">All agents</option>
                  {loaded.agents.map(({ agent }) => (
                    <option key={agent}>{agent}</option>
                  ))}
                </select>
                <Tabs
                  path="fleet"
                  query={{ ...query, window }}
                  label="Period"
                  name="window"
                  options={Object.entries(WINDOWS)}
                />
              </div>
              <Tiles figures={chosen ?? loaded.total} />
              <Trends series={(chosen ?? loaded.total).series} stepSeconds={loaded.stepSeconds} />
              <AgentTable metrics={loaded} agents={agents} query={query} />
            </>
          );
        }}
      </Loaded>
      {may("deployment") && <Workers />}
    </Page>
  );
}

function Warnings({ metrics, agents }: { metrics: Metrics; agents: AgentStatus[] }) {
  const unserved = metrics.agents.filter(({ workers }) => workers === 0);
  const names = unserved.map(({ agent }) => agent);
  const waiting = unserved.reduce((sum, { backlog }) => sum + backlog, 0);
  const paused = agents.filter((agent) => agent.paused).map(({ name }) => name);
  return (
    <>
      {names.length > 0 && (
        <Notice tone={waiting > 0 ? "bad" : "warn"} title={`No worker serves ${names.join(", ")}`}>
          {waiting > 0
            ? `${count(waiting, "task")} cannot run until one starts`
            : "New tasks will wait until one starts"}
          : <code>taskfleet worker --agents {names.join(",")}</code>
        </Notice>
      )}
      {paused.length > 0 && (
        <Notice tone="warn" title={`Paused: ${paused.join(", ")}`}>
          Tasks are accepted, and wait until the agent is resumed.
        </Notice>
      )}
    </>
  );
}

function Tiles({ figures }: { figures: Figures }) {
  const { may } = useSession();
  const { backlog, oldestWaitMs, running, workers, completed, failed, canceled, rejected, latencyMs, firstTokenMs } =
    figures;
  const ended = completed + failed + canceled + rejected;
  const tiles = [
    ["Backlog now", backlog.toLocaleString(), backlog > 0 ? `oldest waits ${duration(oldestWaitMs)}` : "nothing waits"],
    ["Running now", running.toLocaleString(), may("deployment") ? `on ${count(workers, "worker")}` : "of your tasks"],
    ["Completed", completed.toLocaleString(), `of ${ended.toLocaleString()} that ended`],
    [
      "Failed",
      failed.toLocaleString(),
      ended > 0 ? `${Number(((100 * failed) / ended).toPrecision(2))}% of those` : "none ended",
    ],
    [
      "Latency, median",
      latencyMs ? duration(latencyMs.p50) : "–",
      latencyMs ? `p95 ${duration(latencyMs.p95)}` : "not measured",
    ],
    [
      "First token, median",
      firstTokenMs ? duration(firstTokenMs.p50) : "–",
      firstTokenMs ? `p95 ${duration(firstTokenMs.p95)}` : "not measured",
    ],
  ];
  return (
    <dl className="card tiles">
      {tiles.map(([name, value, note]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd className={name === "Failed" && failed > 0 ? "bad-text" : undefined}>{value}</dd>
          <dd>{note}</dd>
        </div>
      ))}
    </dl>
  );
}
