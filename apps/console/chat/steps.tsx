import type { ReactNode } from "react";
import { isFinal } from "../../../sdk/client/schemas.ts";
import { StateBadge } from "../parts/badge.tsx";
import { Disclosure } from "../parts/disclosure.tsx";
import { duration } from "../parts/figures.ts";
import { Icon, type IconName } from "../parts/icon.tsx";
import { Verbatim } from "../parts/json.tsx";
import type { Progress, Step } from "./progress.ts";

/** What one task did. The steps of a task that it delegated are nested under the delegation. */
export function Steps({ taskId, progress }: { taskId: string; progress: Progress }) {
  const own = progress.steps.filter((step) => step.taskId === taskId);
  if (own.length === 0) return null;
  return (
    <ol className="steps">
      {own.map((step) => (
        <StepItem key={step.key} step={step} progress={progress} />
      ))}
    </ol>
  );
}

function StepItem({ step, progress }: { step: Step; progress: Progress }) {
  const item = (icon: IconName, content: ReactNode) => (
    <li>
      <Icon name={icon} />
      <div>{content}</div>
    </li>
  );
  const who = <b>{step.agent}</b>;

  switch (step.kind) {
    case "thought":
      return item(
        "thought",
        <p>
          {who} {step.text}
        </p>,
      );
    case "setback":
      return item(
        "retry",
        <p>
          {who} will try again: <span className="warn-text">{step.text}</span>
        </p>,
      );
    case "handoff":
      return item(
        "handoff",
        <p>
          {who} hands over to <b>{step.to}</b>
          {step.text && `: ${step.text}`}
        </p>,
      );
    case "tool":
      return item("tool", <ToolCall step={step} progress={progress} />);
    case "delegate": {
      const status = progress.statuses[step.childId];
      const ended = status && isFinal(status.state);
      const reply = ended ? (status.text ?? status.error?.message) : progress.texts[step.childId];
      return item(
        "delegate",
        <>
          <p>
            {who} asks <b>{step.to}</b>: {step.text}{" "}
            {status && status.state !== "completed" && <StateBadge state={status.state} />}
          </p>
          <Steps taskId={step.childId} progress={progress} />
          {reply && (
            <Disclosure className="call" summary={<span className="clipped">{reply.slice(0, 300)}</span>}>
              <Verbatim label={`Reply of ${status?.agent ?? step.to}`} value={reply} />
            </Disclosure>
          )}
        </>,
      );
    }
  }
}

function ToolCall({ step, progress }: { step: Extract<Step, { kind: "tool" }>; progress: Progress }) {
  const { agent, tool, end } = step;
  const state = progress.done?.state ?? progress.statuses[step.taskId]?.state ?? "working";
  const unfinished = isFinal(state) ? "did not finish" : state === "input-required" ? "waiting" : "running";
  const line = (
    <>
      <span>
        <b>{agent}</b> calls <code>{tool}</code>
      </span>
      <span className={end?.ok === false ? "bad-text" : "muted"}>
        {end ? (end.ok ? duration(end.durationMs) : "failed") : unfinished}
      </span>
    </>
  );
  return (
    <Disclosure className="call" summary={line}>
      <div className="pair">
        <Verbatim label="Arguments" value={step.arguments} />
        <Verbatim label="Result" value={end?.output} />
        <Verbatim label="Error" value={end?.error?.message} />
      </div>
    </Disclosure>
  );
}
