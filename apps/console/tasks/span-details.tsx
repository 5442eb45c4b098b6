import { dollars } from "../../../sdk/client/dollars.ts";
import type { Span, Trace } from "../../../sdk/client/index.ts";
import { ModelInput, ModelMessage } from "../../../sdk/client/traces.ts";
import { duration } from "../parts/figures.ts";
import { pretty, Verbatim } from "../parts/json.tsx";
import { Facts } from "../parts/layout.tsx";
import { Notice } from "../parts/notice.tsx";
import { TaskLink } from "../session/task-link.tsx";
import { Time } from "../parts/time.tsx";
import { WaitingNotice } from "./waiting.tsx";

export function SpanDetails({ span, trace }: { span: Span; trace: Trace }) {
  const { kind, taskId, agent, startedAt, workerId, tokens, firstTokenMs, review, error } = span;
  const task = kind === "task" ? trace.tasks.find(({ id }) => id === taskId) : undefined;
  const costUsd = task?.usage.modelCalls ? task.usage.costUsd : span.costUsd;
  const prompt = kind === "model" ? ModelInput.safeParse(span.input).data : undefined;
  const reply = kind === "model" ? ModelMessage.safeParse(span.output).data : undefined;

  return (
    <div className="span-details stack">
      <Facts
        facts={{
          Agent: agent,
          Task: taskId !== trace.taskId && <TaskLink id={taskId} />,
          Started: <Time time={startedAt} />,
          Worker: workerId && <code className="id">{workerId}</code>,
          Tokens:
            tokens &&
            tokens.input + tokens.output > 0 &&
            `${tokens.input.toLocaleString()} in, ${tokens.output.toLocaleString()} out`,
          "Read from cache": tokens?.cached?.toLocaleString(),
          "Written to cache": tokens?.cacheWrite?.toLocaleString(),
          "Reasoning tokens": tokens?.reasoning?.toLocaleString(),
          Cost: costUsd !== undefined && dollars(costUsd),
          "First token after": firstTokenMs !== undefined && duration(firstTokenMs),
          "Tools offered": prompt?.tools.join(", "),
          "Approver’s comment": review?.comment,
        }}
      />
      {task && <WaitingNotice task={task} />}
      {error && (
        <Notice tone="bad" title={error.message}>
          <code>{error.code}</code>
        </Notice>
      )}
      <div className="pair">
        <Verbatim label="Input" value={prompt?.messages.map(spoken).join("\n\n") ?? span.input ?? task?.input.text} />
        <Verbatim label="Input as approved" value={review?.editedArguments} />
        <Verbatim label="Output" value={reply ? spoken(reply) : (span.output ?? task?.text ?? undefined)} />
      </div>
    </div>
  );
}

function spoken({ role, text, calls = [] }: ModelMessage): string {
  return [`[${role}]`, text, ...calls.map((call) => `${call.tool}(${pretty(call.arguments)})`)]
    .filter(Boolean)
    .join("\n");
}
