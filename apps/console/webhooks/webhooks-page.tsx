import { useQuery } from "@tanstack/react-query";
import { DeliveryState } from "../../../sdk/client/webhooks.ts";
import { Empty, Page } from "../parts/layout.tsx";
import { Loaded } from "../parts/loaded.tsx";
import { Pager, StateTabs } from "../parts/paging.tsx";
import type { Query } from "../route.ts";
import { useSession } from "../session/session.tsx";
import { DeliveryRecord } from "./delivery-record.tsx";

export function WebhooksPage({ query }: { query: Query }) {
  const { client } = useSession();
  const filter = { state: DeliveryState.safeParse(query.state).data, cursor: query.cursor };
  const deliveries = useQuery({ queryKey: ["deliveries", filter], queryFn: () => client.deliveries(filter) });

  return (
    <Page title="Webhooks" lead="Every post to a receiver, with each attempt and its reply.">
      <StateTabs path="webhooks" query={query} groups={{ "": "All" }} states={DeliveryState.options} />
      <Loaded query={deliveries} what="the deliveries">
        {({ items, nextCursor }) => (
          <>
            {items.length > 0 ? (
              <div className="card records">
                {items.map((delivery) => (
                  <DeliveryRecord key={delivery.id} delivery={delivery} />
                ))}
              </div>
            ) : (
              <Empty icon="webhooks" title={filter.state ? `No ${filter.state} deliveries` : "No deliveries yet"}>
                Posts appear here for tasks that were sent with a <code>webhook</code>, and for the{" "}
                <code>webhooks</code> in the config.
              </Empty>
            )}
            <Pager path="webhooks" query={query} nextCursor={nextCursor} />
          </>
        )}
      </Loaded>
    </Page>
  );
}
