import { useQuery } from "@tanstack/react-query";
import { dollars } from "../../../sdk/client/dollars.ts";
import type { Task } from "../../../sdk/client/index.ts";
import { isFinal } from "../../../sdk/client/schemas.ts";
import { ApprovalCard } from "../approvals/approval-card.tsx";
import { Artifacts, FileLink } from "../content/artifacts.tsx";
import { Markdown } from "../content/markdown.tsx";
import { StateBadge } from "../parts/badge.tsx";
import { between, duration, shortId } from "../parts/figures.ts";
import { Icon } from "../parts/icon.tsx";
import { Verbatim } from "../parts/json.tsx";
import { Facts, Page, Panel } from "../parts/layout.tsx";
import { Loaded } from "../parts/loaded.tsx";
import { Notice } from "../parts/notice.tsx";
import { TaskLink } from "../session/task-link.tsx";
import { Relative, Time } from "../parts/time.tsx";
import { go, href } from "../route.ts";
import { useSession } from "../session/session.tsx";
import { DeliveryRecord } from "../webhooks/delivery-record.tsx";
import { AnswerForm, CancelButton, RetryButton } from "./task-actions.tsx";
import { titleOf } from "./tasks-page.tsx";
import { WaitingNotice } from "./waiting.tsx";
import { Timeline } from "./waterfall.tsx";

export function TaskPage({ id }: { id: string }) {
  const { client } = useSession();
  const query = useQuery({
    queryKey: ["task", id],
    queryFn: () => client.get(id),
    refetchInterval: ({ state: { data } }) => (data && isFinal(data.state) ? false : 1_000),
  });
  const task = query.data;

  return (
    <Page
      title={task ? titleOf(task) : "Task"}
      trail={
        <>
          <a href={href("tasks")}>Tasks</a> / {shortId(id)}
        </>
      }
      lead={task && <Summary task={task} />}
      actions={task && <Actions task={task} />}
    >
      <Loaded query={query} what="the task">
        {(loaded) => <Body task={loaded} />}
      </Loaded>
    </Page>
  );
}

function Summary({ task: { state, agent, createdAt, updatedAt } }: { task: Task }) {
  return (
    <div className="meta">
      <StateBadge state={state} />
      <span>{agent}</span>
      <span>
        Created <Relative time={createdAt} />
      </span>
      {isFinal(state) && <span>Took {duration(between(createdAt, updatedAt))}</span>}
    </div>
  );
}

function Actions({ task }: { task: Task }) {
  return (
    <>
      {task.parentId ? (
        <a className="button" href={href(`tasks/${task.parentId}`)}>
          Parent task
        </a>
      ) : (
        <a className="button" href={href("chat", { context: task.contextId })}>
          <Icon name="chat" />
          Conversation
        </a>
      )}
      {!isFinal(task.state) && <CancelButton task={task} />}
      {task.state === "failed" && !task.parentId && <RetryButton task={task} onRetry={({ id }) => go(`tasks/${id}`)} />}
    </>
  );
}

function Body({ task }: { task: Task }) {
  const { id, state, waiting, error, input, metadata, text, data, artifacts } = task;
  const { client } = useSession();
  const approvals = useQuery({ queryKey: ["approvals", id], queryFn: () => client.approvals({ taskId: id }) }).data
    ?.items;
  const deliveries = useQuery({ queryKey: ["deliveries", id], queryFn: () => client.deliveries({ taskId: id }) }).data
    ?.items;
  const decided = approvals?.filter((approval) => approval.state !== "pending") ?? [];

  return (
    <>
      <WaitingNotice task={task} />
      {error && isFinal(state) && (
        <Notice tone="bad" title={error.message}>
          <code>{error.code}</code>
        </Notice>
      )}
      {waiting?.reason === "question" && (
        <Panel title="Question">
          <div className="stack padded">
            <Markdown text={text ?? ""} />
            <AnswerForm task={task} />
          </div>
        </Panel>
      )}
      {approvals
        ?.toReversed()
        .map((approval) => approval.state === "pending" && <ApprovalCard key={approval.id} approval={approval} />)}
      <Timeline task={task} />
      <div className="with-aside">
        <div className="stack">
          {((isFinal(state) && text) || data !== undefined || artifacts.length > 0) && (
            <Panel title="Answer">
              <div className="stack padded">
                {isFinal(state) && text && text !== JSON.stringify(data) && <Markdown text={text} />}
                <Verbatim label="Data" value={data} />
                <Artifacts artifacts={artifacts} />
              </div>
            </Panel>
          )}
          <Panel title="Request">
            <div className="stack padded">
              <p className="plain-text">{input.text}</p>
              <Verbatim label="Data" value={input.data} />
              {input.files?.map((file, index) => (
                <FileLink key={index} file={file} />
              ))}
              {Object.keys(metadata).length > 0 && <Verbatim label="Metadata" value={metadata} />}
            </div>
          </Panel>
        </div>
        <Details task={task} />
      </div>
      {decided.length > 0 && (
        <Panel title="Decisions">
          {decided.map((approval) => (
            <ApprovalCard key={approval.id} approval={approval} />
          ))}
        </Panel>
      )}
      {deliveries?.[0] && (
        <Panel title="Webhooks">
          {deliveries.map((delivery) => (
            <DeliveryRecord key={delivery.id} delivery={delivery} />
          ))}
        </Panel>
      )}
    </>
  );
}

function Details({ task }: { task: Task }) {
  const { id, contextId, traceId, parentId, agent, agentVersion, attempts, usage, createdAt } = task;
  const { inputTokens, outputTokens } = usage;
  return (
    <Panel title="Details">
      <div className="padded">
        <Facts
          facts={{
            "Task id": <code className="id">{id}</code>,
            Context: (
              <a href={href("tasks", { find: contextId })}>
                <code>{contextId}</code>
              </a>
            ),
            "Trace id": <code className="id">{traceId}</code>,
            "Sent by": task.sentBy && `${task.sentBy.name} (${task.sentBy.kind})`,
            "Delegated by": parentId && <TaskLink id={parentId} />,
            "Retry of": task.retryOf && <TaskLink id={task.retryOf} />,
            "Retried as": task.retriedAs && <TaskLink id={task.retriedAs} />,
            Agent: agentVersion ? `${agent}, version ${agentVersion}` : agent,
            Created: <Time time={createdAt} />,
            Attempts: attempts,
            "Model calls": usage.modelCalls > 0 && usage.modelCalls,
            "Tool calls": usage.toolCalls,
            Tokens:
              inputTokens + outputTokens > 0 &&
              `${inputTokens.toLocaleString()} in, ${outputTokens.toLocaleString()} out`,
            "Cached tokens": usage.cachedTokens > 0 && usage.cachedTokens.toLocaleString(),
            Cost: usage.modelCalls > 0 && dollars(usage.costUsd),
          }}
        />
      </div>
    </Panel>
  );
}
