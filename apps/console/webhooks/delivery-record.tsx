import { useMutation } from "@tanstack/react-query";
import type { Delivery } from "../../../sdk/client/index.ts";
import type { DeliveryAttempt } from "../../../sdk/client/webhooks.ts";
import { Badge, StateBadge } from "../parts/badge.tsx";
import { Disclosure } from "../parts/disclosure.tsx";
import { count, duration } from "../parts/figures.ts";
import { Icon } from "../parts/icon.tsx";
import { Facts, Table } from "../parts/layout.tsx";
import { Refused } from "../parts/notice.tsx";
import { TaskLink } from "../session/task-link.tsx";
import { Relative, Time } from "../parts/time.tsx";
import { useSession } from "../session/session.tsx";

export function DeliveryRecord({ delivery }: { delivery: Delivery }) {
  const { id, state, type, url, taskId, attempts, nextAttemptAt, createdAt } = delivery;
  const { client } = useSession();
  const redeliver = useMutation({ mutationFn: () => client.redeliver(id) });
  const last = attempts.at(-1);
  const line = (
    <>
      <StateBadge state={state} />
      <code className="event-type">{type}</code>
      <span className="clipped grows muted wide-only">{url}</span>
      <span className="muted wide-only">
        {count(attempts.length, "attempt")}
        {last && `, ${last.status ? `HTTP ${last.status}` : "no reply"}`}
      </span>
      <span className="muted wide-only age">
        <Relative time={createdAt} />
      </span>
    </>
  );

  return (
    <Disclosure className="record" summary={line}>
      <div className="stack">
        <Facts
          facts={{
            Receiver: url,
            "Webhook id": <code className="id">{id}</code>,
            Task: taskId && <TaskLink id={taskId} />,
            "Next attempt": nextAttemptAt && <Relative time={nextAttemptAt} />,
          }}
        />
        {last && <Attempts attempts={attempts} />}
        {!last && state === "pending" && (
          <p>Not tried yet. A task’s posts go to a receiver in order, so this waits for any earlier one.</p>
        )}
        <Refused error={redeliver.error} />
        <div className="actions">
          <button disabled={redeliver.isPending} onClick={() => redeliver.mutate()}>
            <Icon name="retry" />
            Redeliver
          </button>
          <span className="muted">Posts it again, with the same id and body.</span>
        </div>
      </div>
    </Disclosure>
  );
}

function Attempts({ attempts }: { attempts: DeliveryAttempt[] }) {
  return (
    <div className="card">
      <Table label="Attempts" columns={["Attempt", "Status", "Reply", "#Took"]}>
        {attempts.map(({ at, status, reply, error, durationMs }, index) => (
          <tr key={index}>
            <td>
              <Time time={at} />
            </td>
            <td>
              <Badge tone={status !== null && status < 300 ? "good" : "bad"}>
                {status ? `HTTP ${status}` : "No reply"}
              </Badge>
            </td>
            <td className="wraps">{reply ? <code>{reply}</code> : error}</td>
            <td className="figure">{durationMs !== null && duration(durationMs)}</td>
          </tr>
        ))}
      </Table>
    </div>
  );
}
