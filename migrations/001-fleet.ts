// The ledger has no foreign key to its task, since a tool's open transaction must not hold a lock on that row.
export const fleet = `
create table taskfleet.agents (
  name text primary key,
  info json not null,
  is_default boolean not null default false,
  paused boolean not null default false
);
create index agents_paused on taskfleet.agents (name) where paused;

create table taskfleet.tools (
  name text primary key,
  info json not null
);

create table taskfleet.workers (
  id uuid primary key,
  host text not null,
  pid integer not null,
  agents text[] not null,
  concurrency integer not null,
  running integer not null,
  started_at timestamptz not null default now(),
  alive_until timestamptz not null
);

create table taskfleet.tasks (
  id uuid primary key,
  tenant text not null,
  context_id text not null,
  root_id uuid not null,
  parent_id uuid,
  depth integer not null,
  retry_of uuid,
  from_checkpoint text,
  request_hash text,
  trace_id text not null,
  entry_agent text not null,
  input json not null,
  metadata jsonb not null,
  created_at timestamptz not null,
  requested_at timestamptz not null,

  agent text not null,
  agent_version text,
  scope uuid not null,
  handed_over json,
  history_end integer,
  state text not null,
  phase text not null,
  turn text,
  waiting text,
  waiting_since timestamptz,
  shown_wait uuid,
  job_id text,
  due_at timestamptz,
  text text,
  error json,
  usage json not null,
  account json,
  last_event integer not null,
  last_lease integer not null,
  attempts integer not null,
  failures integer not null,
  crashes integer not null,
  outages integer not null,
  handoffs integer not null,
  children integer not null,
  spent_ms integer not null,
  resumed_at timestamptz,
  first_token_at timestamptz,
  updated_at timestamptz not null
);
create index tasks_newest on taskfleet.tasks (tenant, created_at, id);
create index tasks_open on taskfleet.tasks (tenant, created_at, id) where phase <> 'ended';
create index tasks_unsuccessful on taskfleet.tasks (tenant, state, created_at, id)
  where state in ('failed', 'canceled', 'rejected');
create index tasks_in_context on taskfleet.tasks (context_id, tenant, created_at);
create index tasks_in_tree on taskfleet.tasks (root_id) where parent_id is not null;
create index tasks_in_line on taskfleet.tasks (context_id, tenant, turn, created_at, id) where turn is not null;
create index tasks_dispatched on taskfleet.tasks (agent, tenant, due_at) where job_id is not null;

create table taskfleet.leases (
  task_id uuid not null,
  number integer not null,
  worker_id uuid not null,
  max_attempts integer not null,
  due_at timestamptz not null,
  claimed_at timestamptz not null,
  renewed_at timestamptz not null,
  expires_at timestamptz not null,
  deadline_at timestamptz not null,
  primary key (task_id, number)
);

create table taskfleet.events (
  root_id uuid not null,
  id integer not null,
  tenant text not null,
  type text not null,
  data json not null,
  created_at timestamptz not null,
  primary key (root_id, id)
);

create table taskfleet.turns (
  context_id text not null,
  tenant text not null,
  position integer not null,
  turn json not null,
  primary key (context_id, tenant, position)
);

create table taskfleet.artifacts (
  task_id uuid not null,
  name text not null,
  tenant text not null,
  event_id integer not null,
  artifact json not null,
  primary key (task_id, name)
);

-- A question, an approval or a child task. A null key no longer answers the call that asked.
create table taskfleet.waits (
  id uuid primary key,
  tenant text not null,
  root_id uuid,
  task_id uuid,
  scope uuid not null,
  key text,
  fingerprint text not null,
  kind text not null,
  request json not null,
  state text not null,
  result json,
  created_at timestamptz not null,
  expires_at timestamptz,
  settled_at timestamptz,
  unique (scope, key)
);
create index waits_in_tree on taskfleet.waits (root_id);
create index waits_expiring on taskfleet.waits (expires_at) where state = 'pending' and expires_at is not null;
create index waits_approvals on taskfleet.waits (tenant, state, id) where kind = 'approval';

create table taskfleet.steps (
  scope uuid not null,
  key text not null,
  tenant text not null,
  root_id uuid not null,
  value json not null,
  primary key (scope, key)
);

-- The ledger. A write's row commits with the write; an external call's row is stored before the call.
create table taskfleet.effects (
  scope uuid not null,
  key text not null,
  tenant text not null,
  root_id uuid,
  task_id uuid,
  lease integer,
  tool text not null,
  kind text not null,
  fingerprint text not null,
  attempt integer not null default 1,
  running_until timestamptz,
  outcome json,
  created_at timestamptz not null default now(),
  primary key (scope, key)
);

-- Runs inside COMMIT, so the lease is checked last and is never locked while a tool works or its process is frozen.
create function taskfleet.check_effect() returns trigger language plpgsql as $$
begin
  if new.task_id is not null then
    perform from taskfleet.leases where task_id = new.task_id and number = new.lease for key share;
    if not found then
      raise 'lease % of task % no longer stands', new.lease, new.task_id using errcode = 'TF001';
    end if;
  end if;
  if new.kind = 'write' then
    perform from taskfleet.effects where scope = new.scope and key = new.key and outcome is not null;
    if not found then
      raise 'a write tool may not end the transaction that it is given' using errcode = 'TF002';
    end if;
  end if;
  return null;
end $$;
create constraint trigger check_effect after insert or update of attempt on taskfleet.effects
  deferrable initially deferred for each row execute function taskfleet.check_effect();

create table taskfleet.checkpoints (
  thread text not null,
  tenant text not null,
  namespace text not null,
  id text not null,
  parent_id text,
  scope uuid not null,
  root_id uuid not null,
  -- Set where the checkpoint is that agent's lasting state, and not only a means to resume one task.
  agent text,
  checkpoint bytea not null,
  metadata bytea not null,
  -- Ids come from workers' clocks, so they cannot say which checkpoint is the latest.
  position bigint generated always as identity,
  primary key (thread, tenant, namespace, id)
);
create index checkpoints_in_scope on taskfleet.checkpoints (scope, namespace, position);

create table taskfleet.checkpoint_values (
  thread text not null,
  tenant text not null,
  namespace text not null,
  channel text not null,
  version text not null,
  root_id uuid not null,
  type text not null,
  value bytea not null,
  primary key (thread, tenant, namespace, channel, version)
);

create table taskfleet.checkpoint_writes (
  thread text not null,
  tenant text not null,
  namespace text not null,
  checkpoint_id text not null,
  graph_task text not null,
  index integer not null,
  path text not null,
  root_id uuid not null,
  channel text not null,
  type text not null,
  value bytea not null,
  primary key (thread, tenant, namespace, checkpoint_id, graph_task, index)
);

-- Each writer's last committed batch, by which it learns the fate of a commit whose reply was lost.
create table taskfleet.receipts (
  writer uuid primary key,
  batch bigint not null,
  written_at timestamptz not null
) with (fillfactor = 20);
`;
