export const toolLimits: Record<string, string> = {
  "020-tool-limits": `
create table taskfleet.tool_limits (
  tool text primary key,
  concurrency bigint,
  max_starts bigint,
  per_ms bigint,
  starts integer not null default 0,
  call_ms float,
  last_tenant text not null default ''
);

create table taskfleet.tool_places (
  id uuid primary key,
  tool text not null,
  tenant text not null,
  taken_at timestamptz not null,
  held_until timestamptz not null,
  overdue boolean not null default false
);
create index tool_places_of_tool on taskfleet.tool_places (tool, taken_at);

create table taskfleet.tool_starts (
  id uuid primary key,
  tool text not null,
  tenant text not null,
  started_by timestamptz not null
);
create index tool_starts_of_tool on taskfleet.tool_starts (tool, started_by);`,

  "020-waits-in-line": `
create index concurrently waits_in_line on taskfleet.waits ((request->>'name'), tenant, ((request->>'since')::float), id)
where kind = 'limit' and state = 'pending' and expires_at is null`,
  "020-waits-called": `
create index concurrently waits_called on taskfleet.waits ((request->>'name'), expires_at)
where kind = 'limit' and key is not null and expires_at is not null`,
};
