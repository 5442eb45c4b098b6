import { useMutation } from "@tanstack/react-query";
import { useState } from "react";
import type { Approval } from "../../../sdk/client/index.ts";
import { allowedDecisionsOf, deciderOf, Metadata, roleOf } from "../../../sdk/client/schemas.ts";
import { Badge, StateBadge } from "../parts/badge.tsx";
import { Disclosure } from "../parts/disclosure.tsx";
import { Icon } from "../parts/icon.tsx";
import { parseJson, parseObject, pretty, Verbatim } from "../parts/json.tsx";
import { Facts } from "../parts/layout.tsx";
import { Refused } from "../parts/notice.tsx";
import { TaskLink } from "../session/task-link.tsx";
import { Relative, Time } from "../parts/time.tsx";
import { useSession } from "../session/session.tsx";

export function ApprovalCard({ approval }: { approval: Approval }) {
  return approval.state === "pending" ? <Pending approval={approval} /> : <Decided approval={approval} />;
}

function Pending({ approval }: { approval: Approval }) {
  const { id, kind, tool, summary, taskId, createdAt, expiresAt, editable, mayDecide } = approval;
  const { client } = useSession();
  const role = roleOf(approval.by);
  const { fixed, open } = splitArguments(approval);
  const asked = pretty(open);
  const [typed, setTyped] = useState(asked);
  const [result, setResult] = useState(kind === "outcome" ? "{}" : "");
  const [comment, setComment] = useState("");
  const edited = typed !== asked;
  const allowed = allowedDecisionsOf(approval);
  const mayEdit = allowed.includes("edit");
  const hasEditor = mayEdit && mayDecide && editable?.length !== 0;

  const decide = useMutation({
    async mutationFn(decision: "approve" | "reject" | "resolve") {
      const remarks = { comment: comment.trim() || undefined };
      if (decision === "reject") return client.reject(id, remarks);
      if (decision === "resolve") {
        return client.resolve(id, kind === "call" ? result : parseJson(result, "The result"), remarks);
      }
      const isEdit = edited || !allowed.includes("approve");
      const given = isEdit ? { ...fixed, ...parseObject(typed, "The arguments") } : undefined;
      return client.approve(id, { ...remarks, arguments: given });
    },
  });
  const button = (decision: "approve" | "reject" | "resolve", words: string, className?: string) => (
    <button
      className={className}
      disabled={decide.isPending || decide.isSuccess || (decision === "resolve" && result.trim() === "")}
      // A decided card leaves the inbox, so the second half of a double click would land on the next one.
      onClick={({ detail: clicks }) => clicks < 2 && decide.mutate(decision)}
    >
      {words}
    </button>
  );

  return (
    <article className="card approval" aria-label={`Approval: ${summary}`}>
      <header>
        <Icon name="approvals" />
        <div>
          <strong>{summary}</strong>
          <div className="meta">
            <code>{tool}</code>
            {taskId ? <TaskLink id={taskId} /> : <span>From an MCP client</span>}
            {role !== undefined && <span>For the role {role}</span>}
            <span>
              Asked <Relative time={createdAt} />
            </span>
            {expiresAt && (
              <span>
                Expires <Relative time={expiresAt} />
              </span>
            )}
          </div>
        </div>
        {kind === "outcome" && <Badge tone="bad">Outcome unknown</Badge>}
      </header>
      {kind === "outcome" && (
        <p>
          Check in the outside system before you decide. If the task has ended, your decision is recorded, and only a
          retry of the task can run the call again.
        </p>
      )}
      {(!hasEditor || editable) && <Verbatim label="Arguments" value={approval.arguments} />}
      {hasEditor && (
        <JsonField label={editable ? `Edit ${editable.join(", ")}` : "Arguments"} value={typed} onChange={setTyped} />
      )}
      {mayDecide ? (
        <>
          {allowed.includes("resolve") && (
            <JsonField
              label={kind === "call" ? "Or answer in the tool's place" : "Result, if it took effect"}
              value={result}
              onChange={setResult}
            />
          )}
          <Refused error={decide.error} />
          <div className="actions">
            <input
              aria-label="Comment"
              placeholder="Comment (optional)"
              value={comment}
              onChange={(event) => setComment(event.target.value)}
            />
            {edited && <button onClick={() => setTyped(asked)}>Undo edits</button>}
            {allowed.includes("reject") && button("reject", kind === "call" ? "Reject" : "Do not run it again")}
            {kind === "call" ? (
              <>
                {allowed.includes("resolve") && button("resolve", "Send the answer")}
                {(mayEdit || allowed.includes("approve")) &&
                  button("approve", edited ? "Approve with edits" : "Approve", "primary")}
              </>
            ) : (
              <>
                {button("approve", "Run it again")}
                {button("resolve", "It took effect", "primary")}
              </>
            )}
          </div>
        </>
      ) : (
        <p className="muted">
          {role === undefined
            ? "Deciding needs a key with the approve scope."
            : `Deciding needs the role ${role}. A key needs the approve scope too.`}
        </p>
      )}
    </article>
  );
}

/** `open` is what the approver may change. */
function splitArguments({ arguments: asked, editable }: Approval): { fixed: Metadata; open: unknown } {
  if (!editable) return { fixed: {}, open: asked };
  const fields = Object.entries(Metadata.safeParse(asked).data ?? {});
  const those = (isOpen: boolean) => Object.fromEntries(fields.filter(([name]) => editable.includes(name) === isOpen));
  return { fixed: those(false), open: those(true) };
}

function JsonField(props: { label: string; value: string; onChange(this: void, value: string): void }) {
  const { label, value, onChange } = props;
  return (
    <label className="field">
      <span>{label}</span>
      <textarea
        className="code"
        spellCheck={false}
        rows={Math.min(14, value.split("\n").length)}
        value={value}
        onChange={(event) => onChange(event.target.value)}
      />
    </label>
  );
}

function Decided({ approval }: { approval: Approval }) {
  const { state, summary, tool, taskId, createdAt, decidedAt, onBehalfOf, comment, editedArguments } = approval;
  const decidedBy = deciderOf(approval);
  const line = (
    <>
      <StateBadge state={state} />
      <span className="clipped grows">{summary}</span>
      {editedArguments !== undefined && <span className="tag">edited</span>}
      <span className="muted wide-only">
        {decidedBy && `${decidedBy}, `}
        <Relative time={decidedAt ?? createdAt} />
      </span>
    </>
  );
  return (
    <Disclosure className="record" summary={line}>
      <div className="stack">
        <Facts
          facts={{
            Tool: <code>{tool}</code>,
            Task: taskId && <TaskLink id={taskId} />,
            Asked: <Time time={createdAt} />,
            Settled: decidedAt && <Time time={decidedAt} />,
            Role: roleOf(approval.by),
            "Decided by": decidedBy,
            "Said to act for": onBehalfOf && `${onBehalfOf} (not verified)`,
            Comment: comment,
          }}
        />
        <div className="pair">
          <Verbatim label="Arguments asked for" value={approval.arguments} />
          <Verbatim label="Arguments approved" value={editedArguments} />
        </div>
      </div>
    </Disclosure>
  );
}
