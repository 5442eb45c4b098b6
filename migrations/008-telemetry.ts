export const telemetry = `
-- A run, as number 0, and the calls that it made. The rest of a trace is read from tasks, waits and deliveries.
create table taskfleet.spans (
  task_id uuid not null references taskfleet.tasks on delete cascade,
  lease integer not null,
  number integer not null,
  kind text not null,
  agent text not null,
  name text not null,
  started_at timestamptz not null,
  ended_at timestamptz,
  detail json not null,
  primary key (task_id, lease, number)
);

-- One row for each agent and span of \`step\` seconds, so that reading a window never touches the tasks.
create table taskfleet.measurements (
  step integer not null,
  tenant text not null,
  at timestamptz not null,
  agent text not null,
  -- Counts: by final state, and by histogram bin.
  ended jsonb not null,
  latency jsonb not null,
  first_token jsonb not null,
  backlog integer not null,
  oldest_wait_ms double precision not null,
  primary key (step, tenant, at, agent)
) with (fillfactor = 50);

create function taskfleet.add_counts(a jsonb, b jsonb) returns jsonb language sql immutable as $$
  select a || coalesce(jsonb_object_agg(key, value::bigint + coalesce((a->>key)::bigint, 0)), '{}') from jsonb_each_text(b)
$$;
`;
