import { useQuery } from "@tanstack/react-query";
import { ApprovalState } from "../../../sdk/client/schemas.ts";
import { Empty, Page } from "../parts/layout.tsx";
import { Loaded } from "../parts/loaded.tsx";
import { Pager, StateTabs } from "../parts/paging.tsx";
import type { Query } from "../route.ts";
import { useSession } from "../session/session.tsx";
import { ApprovalCard } from "./approval-card.tsx";

const PAST = ApprovalState.exclude(["pending"]);

export function ApprovalsPage({ query }: { query: Query }) {
  const { client } = useSession();
  const record = query.state === "past" || PAST.safeParse(query.state).success;
  const filter = { state: record ? PAST.safeParse(query.state).data : ("pending" as const), cursor: query.cursor };
  const approvals = useQuery({ queryKey: ["approvals", filter], queryFn: () => client.approvals(filter) });

  return (
    <Page title="Approvals" lead="Tool calls that wait for a person, and what was decided.">
      <StateTabs path="approvals" query={query} groups={{ "": "Inbox", past: "All past" }} states={PAST.options} />
      <Loaded query={approvals} what="the approvals">
        {({ items, nextCursor }) => {
          // In the inbox a new request goes below the others, so that it cannot slide under a click.
          const shown = record ? items.filter(({ state }) => state !== "pending") : items.toReversed();
          return (
            <>
              {shown.length > 0 ? (
                <div className={record ? "card records" : "stack"}>
                  {shown.map((approval) => (
                    <ApprovalCard key={approval.id} approval={approval} />
                  ))}
                </div>
              ) : record ? (
                <Empty icon="approvals" title="No decisions here">
                  Each is recorded with who made it, and any edit.
                </Empty>
              ) : (
                <Empty icon="check" title="Nothing waits for approval">
                  When an agent calls a tool that needs a person’s consent, the call waits here.
                </Empty>
              )}
              <Pager path="approvals" query={query} nextCursor={nextCursor} />
            </>
          );
        }}
      </Loaded>
    </Page>
  );
}
