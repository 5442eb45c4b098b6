import { useEffect, useRef } from "react";
import { ApprovalsPage } from "../approvals/approvals-page.tsx";
import { ChatPage } from "../chat/chat-page.tsx";
import { FleetPage } from "../fleet/fleet-page.tsx";
import { Empty, Page } from "../parts/layout.tsx";
import { href, useRoute, type Route } from "../route.ts";
import { useSession } from "../session/session.tsx";
import { TaskPage } from "../tasks/task-page.tsx";
import { TasksPage } from "../tasks/tasks-page.tsx";
import { WebhooksPage } from "../webhooks/webhooks-page.tsx";
import { Boundary } from "./boundary.tsx";
import { Navigation } from "./navigation.tsx";
import { SECTIONS, sectionsFor } from "./sections.ts";

export function Shell() {
  const { may } = useSession();
  const asked = useRoute();
  const route = { ...asked, section: asked.section || (sectionsFor(may)[0]?.name ?? "") };
  const place = `${route.section}/${route.id ?? ""}`;
  const main = useRef<HTMLElement>(null);
  const shown = useRef(place);

  // As after a page load, the keyboard goes on from the top of the new page, unless the page has taken the focus.
  useEffect(() => {
    if (shown.current === place) return;
    shown.current = place;
    main.current?.scrollTo(0, 0);
    if (!main.current?.contains(document.activeElement)) main.current?.focus();
  }, [place]);

  return (
    <div className="shell">
      <button className="skip" onClick={() => main.current?.focus()}>
        Skip to the page
      </button>
      <Navigation section={route.section} />
      <main ref={main} tabIndex={-1}>
        <Boundary key={place} what="This page">
          <Section {...route} />
        </Boundary>
      </main>
    </div>
  );
}

function Section({ section, id, query }: Route) {
  const { may, account } = useSession();
  const known = SECTIONS.find(({ name }) => name === section);
  if (known && !sectionsFor(may).includes(known)) {
    const [who, needs] = account?.isPerson
      ? ["You", `the role ${known.scopes.map((scope) => `taskfleet:${scope}`).join(" or ")}`]
      : ["Your key", `the scope ${known.scopes.join(" or ")}`];
    return (
      <Page title={known.label}>
        <Empty icon="approvals" title={`${who} cannot open this page`}>
          It needs {needs}.
        </Empty>
      </Page>
    );
  }

  switch (section) {
    case "chat":
      return <ChatPage contextId={query.context} />;
    case "tasks":
      return id ? <TaskPage id={id} /> : <TasksPage query={query} />;
    case "approvals":
      return <ApprovalsPage query={query} />;
    case "fleet":
      return <FleetPage query={query} />;
    case "webhooks":
      return <WebhooksPage query={query} />;
    case "":
      return (
        <Page title="Welcome">
          <Empty icon="approvals" title="There is nothing here for you yet">
            Ask whoever runs this fleet for access.
          </Empty>
        </Page>
      );
    default:
      return (
        <Page title="Not found">
          <Empty icon="search" title="There is no such page">
            <a href={href("")}>Go to the start</a>
          </Empty>
        </Page>
      );
  }
}
