import { useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { dollars } from "../../../sdk/client/dollars.ts";
import type { Task, Turn } from "../../../sdk/client/index.ts";
import { isFinal } from "../../../sdk/client/schemas.ts";
import { ApprovalCard } from "../approvals/approval-card.tsx";
import { Artifacts } from "../content/artifacts.tsx";
import { Markdown } from "../content/markdown.tsx";
import { StateBadge } from "../parts/badge.tsx";
import { Disclosure } from "../parts/disclosure.tsx";
import { between, count, duration } from "../parts/figures.ts";
import { Notice } from "../parts/notice.tsx";
import { href } from "../route.ts";
import { useSession } from "../session/session.tsx";
import { AnswerForm, RetryButton } from "../tasks/task-actions.tsx";
import { Waiting, WaitingNotice } from "../tasks/waiting.tsx";
import { Steps } from "./steps.tsx";
import { useProgress } from "./use-progress.ts";

interface ExchangeProps {
  task: Task;
  /** This task's part of the transcript. */
  turns: Turn[];
  /** How many tasks of the conversation came after it. */
  age: number;
}

/** Each followed task holds one of the browser's few connections while it is open. */
const FOLLOWED = 3;

/** One request, and all that came of it. */
export function Exchange({ task, turns, age }: ExchangeProps) {
  const { id, input, waiting } = task;
  const { client, may } = useSession();
  const [asked, setAsked] = useState(false);
  const progress = useProgress(id, asked || age < FOLLOWED);
  const { state, error, agent, text } = isFinal(task.state) ? task : (progress.done ?? task);
  const ended = isFinal(state);
  const approvals = useQuery({
    queryKey: ["conversation", "approvals", id],
    queryFn: () => client.approvals({ taskId: id }),
    enabled: turns.some(({ kind }) => kind === "question"),
    ...(ended && { refetchInterval: false }),
  }).data?.items;

  // The transcript has each approval as a question too. Here it has a card instead.
  const prompts = new Set(approvals?.map(({ summary }) => `Waiting for approval: ${summary}`));
  const dialogue = turns.filter(
    (turn) => turn.kind === "answer" || (turn.kind === "question" && approvals && !prompts.has(turn.text)),
  );
  const answer = (ended && text) || progress.texts[id];

  return (
    <article className="exchange" aria-label={input.text.slice(0, 80)}>
      <p className="bubble">{input.text}</p>
      <div className="reply stack">
        {progress.steps.length > 0 && (
          <Disclosure className="work" open={age === 0} summary={count(progress.steps.length, "step")}>
            <Steps taskId={id} progress={progress} />
          </Disclosure>
        )}
        {dialogue.map((turn, index) =>
          turn.kind === "answer" ? (
            <p key={index} className="bubble">
              {turn.text}
            </p>
          ) : (
            <Markdown key={index} text={turn.text} />
          ),
        )}
        {waiting?.reason === "question" && age > 0 && <AnswerForm task={task} />}
        {approvals
          ?.toReversed()
          // A confirmation is in the dialogue. Only the one that is being asked has a card too, with its buttons.
          .filter(({ id: approvalId, by }) => by !== "caller" || approvalId === task.questionId)
          .map((approval) => (
            <ApprovalCard key={approval.id} approval={approval} />
          ))}
        {answer && (
          <div className="answer" aria-live="polite" aria-busy={!ended}>
            <Markdown text={answer} partial={!ended} />
          </div>
        )}
        <Artifacts
          artifacts={[...new Map([...task.artifacts, ...progress.artifacts].map((each) => [each.name, each])).values()]}
        />
        {!ended && <WaitingNotice task={task} onlyTrouble />}
        {ended && error && (
          <Notice
            tone="bad"
            title={error.message}
            action={state === "failed" && age === 0 && <RetryButton task={task} />}
          />
        )}
        <footer className="meta">
          <span role="status">
            <StateBadge state={state} />
          </span>
          <span>{agent}</span>
          {!ended && <Waiting task={task} />}
          {isFinal(task.state) && <Cost task={task} />}
          {may("tasks") && progress.lastId === 0 && age >= FOLLOWED && (
            <button className="link" onClick={() => setAsked(true)}>
              Show steps
            </button>
          )}
          {may("tasks") && <a href={href(`tasks/${id}`)}>Timeline</a>}
        </footer>
      </div>
    </article>
  );
}

function Cost({ task: { createdAt, updatedAt, usage } }: { task: Task }) {
  const tokens = usage.inputTokens + usage.outputTokens;
  return (
    <>
      <span>{duration(between(createdAt, updatedAt))}</span>
      {tokens > 0 && <span>{count(tokens, "token")}</span>}
      {usage.modelCalls > 0 && usage.costUsd !== null && <span>{dollars(usage.costUsd)}</span>}
    </>
  );
}
