import { useQuery } from "@tanstack/react-query";
import logo from "../logo.svg";
import { Icon } from "../parts/icon.tsx";
import { useLastError } from "../parts/last-error.ts";
import { href } from "../route.ts";
import { useSession } from "../session/session.tsx";
import { useTheme } from "../session/theme.tsx";
import { useAgents } from "../session/use-agents.ts";
import { sectionsFor } from "./sections.ts";

const MOST_COUNTED = 20;

export function Navigation({ section }: { section: string }) {
  const { client, may, account } = useSession();
  const { theme, toggle } = useTheme();
  const { data: pending } = useQuery({
    queryKey: ["approvals", "count"],
    queryFn: () => client.approvals({ state: "pending", limit: MOST_COUNTED }),
    enabled: may("tasks", "approve", "approver"),
  });
  const lost = useLastError(useAgents());

  return (
    <header className="sidebar">
      <a className="brand" href={href("")}>
        <img src={logo} alt="" width={24} height={24} />
        Taskfleet
      </a>
      <nav aria-label="Sections">
        {sectionsFor(may).map(({ name, label }) => (
          <a key={name} href={href(name)} aria-current={section === name ? "page" : undefined}>
            <Icon name={name} />
            {label}
            {name === "approvals" && pending?.items[0] && (
              <span className="count">
                {pending.items.length}
                {pending.nextCursor && "+"}
              </span>
            )}
          </a>
        ))}
      </nav>
      <div className="sidebar-foot">
        <div className={lost ? "contact bad-text" : "contact"} role="status" title={lost?.message}>
          <span className={lost ? undefined : "wide-only"}>{lost ? "No contact" : "Connected"}</span>
        </div>
        <a href="docs" target="_blank">
          <Icon name="book" />
          <span className="wide-only">API reference</span>
        </a>
        <button onClick={toggle}>
          <Icon name={theme === "dark" ? "sun" : "moon"} />
          <span className="wide-only">{theme === "dark" ? "Light theme" : "Dark theme"}</span>
        </button>
        {account && (
          <button onClick={account.signOut}>
            <Icon name="leave" />
            <span className="wide-only clipped">
              Sign out
              <small className="clipped">
                {account.tenant} · {account.name}
              </small>
            </span>
          </button>
        )}
      </div>
    </header>
  );
}
