import { href, type Query } from "../route.ts";
import { stateLabel, type State } from "./badge.tsx";

interface ListPlace {
  path: string;
  query: Query;
}

/** Links that set one parameter of a list, and go back to its first page. */
export function Tabs(props: ListPlace & { label: string; name: string; options: [value: string, label: string][] }) {
  const { path, query, label, name, options } = props;
  const current = options.find(([value]) => value === query[name]) ?? options[0];
  return (
    <nav className="tabs" aria-label={label}>
      {options.map(([value, words]) => (
        <a
          key={value}
          href={href(path, { ...query, [name]: value, cursor: undefined })}
          aria-current={value === current?.[0] ? "true" : undefined}
        >
          {words}
        </a>
      ))}
    </nav>
  );
}

/** A tab for each state, after the `groups` of several. */
export function StateTabs({
  groups,
  states,
  ...place
}: ListPlace & { groups: Record<string, string>; states: State[] }) {
  const each = states.map((state): [string, string] => [state, stateLabel(state)]);
  return <Tabs {...place} label="State" name="state" options={[...Object.entries(groups), ...each]} />;
}

export function Pager({ path, query, nextCursor }: ListPlace & { nextCursor: string | null }) {
  if (!query.cursor && !nextCursor) return null;
  const link = (cursor: string | undefined, words: string) => (
    <a
      className="button"
      href={href(path, { ...query, cursor })}
      onClick={() => document.querySelector("main")?.scrollTo(0, 0)}
    >
      {words}
    </a>
  );
  return (
    <nav className="pager" aria-label="Pages">
      {query.cursor && link(undefined, "Newest")}
      {nextCursor && link(nextCursor, "Older")}
    </nav>
  );
}
