import { useMutation, useQuery } from "@tanstack/react-query";
import { useState } from "react";
import type { Span, Task, Trace } from "../../../sdk/client/index.ts";
import { isFinal } from "../../../sdk/client/schemas.ts";
import { between, duration } from "../parts/figures.ts";
import { Panel } from "../parts/layout.tsx";
import { Loaded } from "../parts/loaded.tsx";
import { Refused } from "../parts/notice.tsx";
import { href } from "../route.ts";
import { useSession } from "../session/session.tsx";
import { SpanDetails } from "./span-details.tsx";
import { describeSpan } from "./span-words.ts";
import { WaitingNotice } from "./waiting.tsx";

const ROWS_AT_ONCE = 300;
/** The timeline is fetched again and again, and the whole trace of a map can have tens of megabytes. */
const TASKS_SHOWN = 500;

export function Timeline({ task }: { task: Task }) {
  const { client } = useSession();
  const trace = useQuery({
    queryKey: ["trace", task.id],
    queryFn: () => client.trace(task.id, { limit: TASKS_SHOWN }),
    // The trace's own copy of the task says whether it is whole.
    refetchInterval: ({ state: { data } }) => (data?.tasks.every(({ state }) => isFinal(state)) ? false : 2_000),
  });
  const download = useMutation({ mutationFn: () => client.trace(task.id), onSuccess: save });
  return (
    <Loaded query={trace} what="the timeline">
      {(loaded) => (
        <>
          {/* What holds up a tree is often a delegated task. One notice for each agent says why. */}
          {[
            ...new Map(
              loaded.tasks
                .slice(1)
                .filter(({ waiting }) => waiting)
                .map((each) => [each.agent, each]),
            ).values(),
          ].map((delegated) => (
            <WaitingNotice key={delegated.id} task={delegated} onlyTrouble />
          ))}
          <Refused error={download.error} />
          <Panel
            title="Timeline"
            aside={
              <button className="link" disabled={download.isPending} onClick={() => download.mutate()}>
                Download the trace
              </button>
            }
          >
            <Waterfall trace={loaded} />
            {loaded.truncated && (
              <p className="padded muted">
                These are the first {TASKS_SHOWN} tasks. The download has all, and so has{" "}
                <a href={href("tasks", { find: task.contextId, delegated: "yes" })}>the list</a>.
              </p>
            )}
          </Panel>
        </>
      )}
    </Loaded>
  );
}

function Waterfall({ trace }: { trace: Trace }) {
  const [opened, setOpened] = useState<string>();
  const [limit, setLimit] = useState(ROWS_AT_ONCE);
  // A delivery can go on for days after its task, and has a list of its own.
  const spans = trace.spans.filter(({ kind }) => kind !== "webhook");
  const endOf = (span: Span) => span.endedAt ?? trace.takenAt;
  const start = spans[0]?.startedAt ?? trace.takenAt;
  const totalMs = spans.reduce((most, span) => Math.max(most, between(start, endOf(span))), 1);
  const percent = (ms: number) => `${(100 * Math.max(0, ms)) / totalMs}%`;
  const depths = new Map<string | null, number>();
  for (const { id, parentId } of spans) depths.set(id, (depths.get(parentId) ?? -1) + 1);

  return (
    <div className="waterfall">
      <div className="span-row scale" aria-hidden="true">
        <span />
        <span className="ticks">
          {[0, 0.5, 1].map((part) => (
            <span key={part}>{duration(part * totalMs)}</span>
          ))}
        </span>
      </div>
      {spans.slice(0, limit).map((span) => {
        const { label, note, family } = describeSpan(span, trace);
        const tookMs = between(span.startedAt, endOf(span));
        const open = opened === span.id;
        return (
          <div key={span.id} className={`span-${family}`}>
            <button className="span-row" aria-expanded={open} onClick={() => setOpened(open ? undefined : span.id)}>
              <span
                className="span-name clipped"
                style={{ paddingInlineStart: `${(depths.get(span.id) ?? 0) * 0.9}em` }}
              >
                <span className={span.kind === "task" ? "strong" : undefined}>{label}</span>{" "}
                <span className="muted">{note}</span>
              </span>
              <span className="track">
                <span
                  className={span.endedAt ? "bar" : "bar going"}
                  style={{ marginInlineStart: percent(between(start, span.startedAt)), width: percent(tookMs) }}
                />
              </span>
              <span className="figure muted">{duration(tookMs)}</span>
            </button>
            {open && <SpanDetails span={span} trace={trace} />}
          </div>
        );
      })}
      {spans.length > limit && (
        <div className="padded">
          <button onClick={() => setLimit(limit + ROWS_AT_ONCE)}>
            Show more of the {spans.length.toLocaleString()} rows
          </button>
        </div>
      )}
    </div>
  );
}

function save(trace: Trace): void {
  const href = URL.createObjectURL(new Blob([JSON.stringify(trace, null, 2)], { type: "application/json" }));
  Object.assign(document.createElement("a"), { href, download: `${trace.taskId}.json` }).click();
  URL.revokeObjectURL(href);
}
