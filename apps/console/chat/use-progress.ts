import { useQueryClient } from "@tanstack/react-query";
import { useEffect, useRef, useState, useSyncExternalStore } from "react";
import { useSession } from "../session/session.tsx";
import { advance, NO_PROGRESS, type Progress } from "./progress.ts";

/**
 * Follows a task's events from the first, so a reload shows all that went before. A browser has six connections to a
 * host for all its tabs, so a hidden tab hangs up, and goes on from its last event when it is shown again.
 */
export function useProgress(taskId: string, wanted: boolean): Progress {
  const { client } = useSession();
  const queries = useQueryClient();
  const visible = useSyncExternalStore(onVisibilityChange, () => !document.hidden);
  const [progress, setProgress] = useState(NO_PROGRESS);
  const latest = useRef(NO_PROGRESS);

  useEffect(() => {
    if (!wanted || !visible || latest.current.done) return undefined;
    const left = new AbortController();
    let frame = 0;
    let changed = false;

    // A log that is read again arrives all at once, and is drawn once.
    function draw() {
      frame = 0;
      setProgress(latest.current);
      if (changed) void queries.invalidateQueries({ queryKey: ["conversation"] });
      changed = false;
    }

    async function follow() {
      const options = { after: latest.current.lastId, signal: left.signal, patienceMs: Infinity };
      for await (const event of client.stream(taskId, options)) {
        latest.current = advance(latest.current, event);
        changed ||= event.type === "status" || event.type === "hitl_request" || event.type === "done";
        frame ||= requestAnimationFrame(draw);
      }
    }

    // The stream gives up only if it is refused. The conversation is then refused too, and shows why.
    follow().catch(() => (left.signal.aborted ? undefined : queries.invalidateQueries()));
    return () => left.abort();
  }, [client, queries, taskId, wanted, visible]);

  return progress;
}

function onVisibilityChange(notify: () => void): () => void {
  document.addEventListener("visibilitychange", notify);
  return () => document.removeEventListener("visibilitychange", notify);
}
