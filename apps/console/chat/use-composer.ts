import { useMutation, useQueryClient } from "@tanstack/react-query";
import { useRef, useState } from "react";
import { z } from "zod";
import type { Task } from "../../../sdk/client/index.ts";
import { parseObject } from "../parts/json.tsx";
import { useSession } from "../session/session.tsx";
import { useStored } from "../session/stored.ts";

interface Setting {
  contextId: string | undefined;
  /** The conversation's latest task. If it asks a question, the next message is the answer. */
  last: Task | undefined;
  usualAgent: string | undefined;
  onSent(this: void, task: Task, agent: string): void;
}

export type ComposerState = ReturnType<typeof useComposer>;

export function useComposer({ contextId, last, usualAgent = "", onSent }: Setting) {
  const { client, account, may } = useSession();
  const queries = useQueryClient();
  const [draft, setDraft] = useStored(
    sessionStorage,
    `draft.${account?.owner ?? ""}.${contextId ?? ""}`,
    z.string(),
    "",
  );
  const [agent = usualAgent, setAgent] = useState<string>();
  // A user's metadata comes from their token.
  const setsMetadata = may("tasks");
  const inherited = setsMetadata && last && Object.keys(last.metadata).length > 0 ? JSON.stringify(last.metadata) : "";
  const [metadata = inherited, setMetadata] = useState<string>();
  const asking = last?.waiting?.reason === "question" ? last : undefined;
  const unconfirmed = useRef<{ request: string; key: string }>(null);

  async function submit(text: string, to: string): Promise<void> {
    const request = { text, agent: to, contextId, metadata: metadata.trim() ? parseObject(metadata, "Metadata") : {} };
    // If the reply is lost, sending the same message again does not make a second task.
    if (unconfirmed.current?.request !== JSON.stringify(request)) {
      unconfirmed.current = {
        request: JSON.stringify(request),
        key: crypto.getRandomValues(new Uint32Array(4)).join("-"),
      };
    }
    const task = await client.submit(request, { idempotencyKey: unconfirmed.current.key });
    unconfirmed.current = null;
    onSent(task, to);
  }

  const sending = useMutation({
    async mutationFn({ text, to }: { text: string; to: string }) {
      await (asking
        ? client.answer(asking.id, { text, questionId: asking.questionId ?? undefined })
        : submit(text, to));
      // Until the conversation is read again, the next message would be taken for another answer.
      await queries.invalidateQueries({ queryKey: ["conversation", contextId] });
    },
    onError: (_error, { text }) => setDraft(draft === text ? text : `${text}\n${draft}`.trim()),
  });
  const stopping = useMutation({ mutationFn: (task: Task) => client.cancel(task.id) });

  return {
    draft,
    setDraft,
    agent,
    setAgent,
    setsMetadata,
    metadata,
    setMetadata,
    last,
    asking,
    busy: sending.isPending,
    error: sending.error ?? stopping.error,
    stop: stopping.mutate,
    send(this: void, text: string, to = agent): void {
      if (!text.trim() || sending.isPending) return;
      if (text === draft) setDraft("");
      sending.mutate({ text, to });
    },
  };
}
