import { useMutation } from "@tanstack/react-query";
import { useState } from "react";
import type { Task } from "../../../sdk/client/index.ts";
import { Confirm } from "../parts/confirm.tsx";
import { Icon } from "../parts/icon.tsx";
import { Refused } from "../parts/notice.tsx";
import { useSession } from "../session/session.tsx";

export function CancelButton({ task }: { task: Task }) {
  const { client } = useSession();
  const cancel = useMutation({ mutationFn: () => client.cancel(task.id) });
  return (
    <>
      <Refused error={cancel.error} />
      <Confirm
        question="Cancel this task?"
        consequence="It stops, with the tasks that it delegated. What its tools have already done stays done."
        yes="Cancel it"
        no="Keep it"
        onConfirm={cancel.mutate}
      >
        <Icon name="cross" />
        Cancel
      </Confirm>
    </>
  );
}

export function RetryButton({ task, onRetry }: { task: Task; onRetry?: (retry: Task) => void }) {
  const { client } = useSession();
  const retry = useMutation({ mutationFn: () => client.retry(task.id), onSuccess: onRetry });
  return (
    <div className="actions">
      <Refused error={retry.error} />
      <button
        title="Goes on from where it failed, and repeats none of its effects"
        disabled={retry.isPending}
        onClick={() => retry.mutate()}
      >
        <Icon name="retry" />
        Retry
      </button>
    </div>
  );
}

export function AnswerForm({ task }: { task: Task }) {
  const { client } = useSession();
  const [text, setText] = useState("");
  const answer = useMutation({
    mutationFn: () => client.answer(task.id, { text, questionId: task.questionId ?? undefined }),
    onSuccess: () => setText(""),
  });
  return (
    <>
      <form className="actions" action={() => answer.mutate()}>
        <input
          aria-label="Your answer"
          placeholder="Your answer"
          value={text}
          onChange={(event) => setText(event.target.value)}
        />
        <button className="primary" disabled={answer.isPending || !text.trim()}>
          Answer
        </button>
      </form>
      <Refused error={answer.error} />
    </>
  );
}
