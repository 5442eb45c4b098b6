const COUNTS = ["tasks", "tasks_of_agent", "tasks_of_model", "tasks_of_pair", "model_calls", "unpriced_calls"];
/** They are `numeric`, so that no figure which a model's server reports can fail a write. */
const AMOUNTS = ["input_tokens", "output_tokens", "cached_tokens", "nano_usd"];
const SUMS = [...COUNTS, ...AMOUNTS].map((name) => `sum(${name})`).join(", ");
const ENTER = "insert into taskfleet.usage_entries (tenant, at, agent, model";

/** SQL: a model's name, as one that is not empty and that an index can hold. */
const modelNamed = (name: string): string => `coalesce(nullif(left(${name}, 200), ''), 'unknown')`;

// shared/usage/tables.ts says what the tables and their columns mean.
const tables = `
create table taskfleet.usage_entries (
  tenant text not null,
  at timestamptz not null,
  agent text not null,
  model text not null,
  ${COUNTS.map((name) => `${name} bigint not null default 0`).join(", ")},
  ${AMOUNTS.map((name) => `${name} numeric not null default 0`).join(", ")}
);

create table taskfleet.usage_moments (like taskfleet.usage_entries including defaults);
create index usage_moments_in_order on taskfleet.usage_moments (at);

create table taskfleet.usage_totals (
  like taskfleet.usage_entries including defaults,
  primary key (tenant, at, agent, model)
) with (fillfactor = 90);
create index usage_totals_in_order on taskfleet.usage_totals (at);

create table taskfleet.usage_marks (
  task_id uuid not null references taskfleet.tasks on delete cascade,
  agent text not null,
  model text not null,
  at timestamptz
);`;

// The caller holds the lock of the task's context, so nobody else is adding marks for it.
const enterUsage = `
-- Enters that a task has come to an agent, and with calls, what that agent has spent on a model.
create function taskfleet.enter_usage(
  _task uuid, _agent text, _model text default null, _calls bigint default 0, _unpriced bigint default 0,
  _input numeric default 0, _output numeric default 0, _cached numeric default 0, _nano_usd numeric default 0)
returns void language plpgsql set enable_seqscan = off as $$
declare
  task record;
  seen record;
begin
  _model := ${modelNamed("_model")};
  select tenant, entry_agent, created_at, updated_at into strict task from taskfleet.tasks where id = _task;
  select coalesce(min(agent) filter (where model = '' and at is null), task.entry_agent) as first_agent,
    min(at) filter (where model = '' and agent = _agent) as agent_since,
    count(*) filter (where model <> '') as any_model,
    count(*) filter (where model <> '' and agent = _agent) as any_model_of_agent,
    count(*) filter (where model = _model) as model,
    count(*) filter (where model = _model and agent = _agent) as pair
  into seen from taskfleet.usage_marks where task_id = _task;

  if _agent = seen.first_agent then
    seen.agent_since := task.created_at;
  elsif seen.agent_since is null then
    seen.agent_since := task.updated_at;
    insert into taskfleet.usage_marks values (_task, _agent, '', task.updated_at);
    ${ENTER}, tasks_of_agent, tasks_of_pair) values (task.tenant, task.updated_at, _agent, '', 1, 1);
  end if;
  if _calls = 0 then return; end if;

  insert into taskfleet.usage_entries values (task.tenant, task.updated_at, _agent, _model,
    0, 0, (seen.model = 0)::integer, (seen.pair = 0)::integer, _calls, _unpriced, _input, _output, _cached, _nano_usd);
  if seen.pair = 0 then insert into taskfleet.usage_marks values (_task, _agent, _model, null); end if;
  -- Until now the task has counted as one with no model. That is taken back at the time for which it was entered.
  if seen.any_model = 0 then
    ${ENTER}, tasks_of_model) values (task.tenant, task.created_at, seen.first_agent, '', -1);
  end if;
  if seen.any_model_of_agent = 0 then
    ${ENTER}, tasks_of_pair) values (task.tenant, seen.agent_since, _agent, '', -1);
  end if;
end $$;`;

// Triggers do this, so that the roles of 0.1.0 are counted too, during an upgrade and after a rollback.
const triggers = `
create function taskfleet.enter_new_tasks() returns trigger language plpgsql as $$
begin
  -- A retry begins with the agent that its predecessor was handed to.
  with marked as (insert into taskfleet.usage_marks select id, agent, '' from added where agent <> entry_agent)
  ${ENTER}, tasks, tasks_of_agent, tasks_of_model, tasks_of_pair)
  select tenant, created_at, agent, '', 1, 1, 1, 1 from added;
  return null;
end $$;
create trigger enter_new_tasks after insert on taskfleet.tasks
  referencing new table as added for each statement execute function taskfleet.enter_new_tasks();

create function taskfleet.enter_changed_task() returns trigger language plpgsql as $$
declare
  own record;
begin
  if new.agent <> old.agent then perform taskfleet.enter_usage(new.id, new.agent); end if;
  if new.usage->'costUsd' is not null then return null; end if;

  -- A worker of 0.1.0 enters no calls, and is known by its dropping the cost. It adds them to each ancestor as well.
  select sum(sign * "modelCalls")::bigint as calls, sum(sign * "inputTokens") as input, sum(sign * "outputTokens") as output
  into own
  from (select 1 as side, id, parent_id, usage from later union all select -1, id, parent_id, usage from earlier) t,
    json_to_record(usage) u ("modelCalls" numeric, "inputTokens" numeric, "outputTokens" numeric),
    lateral (select case when id = new.id then side else -side end) s (sign)
  where new.id in (id, parent_id);
  if own.calls <= 0 then return null; end if;
  if exists (select from taskfleet.migrations where owner = 'fleet' and name like '%-fill-usage') then
    perform taskfleet.enter_usage(new.id, old.agent, null, own.calls, own.calls, own.input, own.output);
  else
    -- The marks of the stored tasks are still being made, so it is not known where this one has been counted.
    ${ENTER}, model_calls, unpriced_calls, input_tokens, output_tokens)
    values (new.tenant, new.updated_at, old.agent, 'unknown', own.calls, own.calls, own.input, own.output);
  end if;
  return null;
end $$;
create trigger enter_changed_task after update on taskfleet.tasks
  referencing old table as earlier new table as later for each row
  when (new.agent <> old.agent or new.usage->'costUsd' is null and new.usage->>'modelCalls' <> old.usage->>'modelCalls')
  execute function taskfleet.enter_changed_task();`;

// One statement has one snapshot. It replaces the entries that the triggers have made before that, and leaves the later
// ones, so nothing is counted twice. A task's `usage` says how much it spent, and its spans only say on what and when.
const fill = `
-- The planner cannot tell how many rows come out of JSON, and a nested loop over them would take quadratic time.
set local enable_nestloop = off;
set local jit = off;
with
replaced_entries as (delete from taskfleet.usage_entries),
replaced_marks as (delete from taskfleet.usage_marks),
used as (
  select id, parent_id, agent, updated_at, "modelCalls" as calls, "inputTokens" as input, "outputTokens" as output,
    coalesce("cachedTokens", 0) as cached, round("costUsd" * 1e9) as nano
  from taskfleet.tasks, json_to_record(usage) u (
    "modelCalls" bigint, "inputTokens" numeric, "outputTokens" numeric, "cachedTokens" numeric, "costUsd" numeric)
  where "modelCalls" > 0),
own as (
  select id, max(agent) as agent, max(updated_at) as updated_at, sum(calls) as calls, sum(input) as input,
    sum(output) as output, greatest(sum(cached), 0) as cached, case when every(nano is not null) then sum(nano) end as nano
  from (
    select id, agent, updated_at, calls, input, output, cached, nano from used
    union all
    select parent_id, null, null, -calls, -input, -output, -cached, -nano from used where parent_id is not null) parts
  group by id having sum(calls) > 0),
calls as (
  select task_id, s.agent, ${modelNamed("name")} as model, coalesce(ended_at, started_at) as at,
    tokens is not null as replied, coalesce((tokens->>'input')::numeric, 0) as input,
    coalesce((tokens->>'output')::numeric, 0) as output, coalesce((tokens->>'cached')::numeric, 0) as cached,
    round("costUsd" * 1e9) as nano
  from own join taskfleet.spans s on task_id = own.id, json_to_record(detail) d (tokens json, "costUsd" numeric)
  where kind = 'model' and name <> 'offline'),
traced as (
  select task_id, count(*) filter (where replied) as calls, sum(input) as input, sum(output) as output,
    sum(cached) as cached, coalesce(sum(nano), 0) as nano, min(model) = max(model) as one_model,
    (array_agg(agent order by replied desc, at desc))[1] as agent, (array_agg(model order by replied desc, at desc))[1] as model,
    (array_agg(nano is not null order by replied desc, at desc))[1] as priced, max(at) as at
  from calls group by task_id),
-- A crash can leave the span of a call that was never counted. The spans of such a task are not added up.
fitting as (
  select t.* from traced t join own o on o.id = t.task_id
  where t.calls <= o.calls and t.input <= o.input and t.output <= o.output and t.cached <= o.cached),
-- What no span accounts for: a span may be lost, or stand for several requests.
rest as (
  select o.id as task_id, coalesce(t.agent, o.agent) as agent, coalesce(t.at, o.updated_at) as at,
    case when t.one_model or (f.input, f.output) = (o.input, o.output) then t.model else 'unknown' end as model,
    o.calls - coalesce(f.calls, 0) as calls, o.input - coalesce(f.input, 0) as input,
    o.output - coalesce(f.output, 0) as output, o.cached - coalesce(f.cached, 0) as cached,
    coalesce(o.nano - coalesce(f.nano, 0), case when f.priced and (f.input, f.output) = (o.input, o.output) then 0 end) as nano
  from own o left join traced t on t.task_id = o.id left join fitting f on f.task_id = o.id),
spent as (
  select task_id, c.agent, c.model, c.at, 1 as calls, c.input, c.output, c.cached, c.nano
  from calls c join fitting using (task_id) where replied
  union all
  select task_id, agent, model, at, calls, input, output, cached, nano from rest where calls + input + output > 0),
stored as (
  select id, tenant, agent, entry_agent, handoffs, created_at, updated_at, phase <> 'ended' as is_open,
    case when retry_of is null then entry_agent else coalesce(
      (select agent from taskfleet.spans where task_id = t.id order by lease limit 1), agent) end as first_agent
  from taskfleet.tasks t),
agents as (
  select id as task_id, tenant, first_agent as agent, created_at as at, true as is_first, is_open,
    first_agent <> entry_agent as needs_mark
  from stored
  union all
  select id, tenant, later.agent, later.at, false, is_open, true
  from stored t, lateral (
    select agent, min(at) as at
    from (select agent, started_at as at from taskfleet.spans where task_id = t.id union all select t.agent, t.updated_at) had
    group by agent) later
  where handoffs > 0 and later.agent <> first_agent),
pairs as (select distinct task_id, agent, model from spent),
entries (tenant, at, agent, model, ${[...COUNTS, ...AMOUNTS].join(", ")}) as (
  select tenant, at, a.agent, '', is_first::integer, 1, (is_first and of_task.task_id is null)::integer,
    (of_agent.task_id is null)::integer, 0, 0, 0, 0, 0, 0
  from agents a
    left join (select distinct task_id from pairs) of_task on of_task.task_id = a.task_id
    left join (select distinct task_id, agent from pairs) of_agent on (of_agent.task_id, of_agent.agent) = (a.task_id, a.agent)
  union all
  select tenant, at, s.agent, model, 0, 0, (row_number() over (partition by task_id, model order by at) = 1)::integer,
    (row_number() over (partition by task_id, model, s.agent order by at) = 1)::integer,
    calls, case when nano is null then calls else 0 end, input, output, cached, coalesce(nano, 0)
  from spent s join stored on id = task_id),
-- The lock leaves out a task that has been erased since the snapshot. It holds up no change to a task.
marked as (
  insert into taskfleet.usage_marks
  select marks.* from (
    select task_id, agent, '' as model, case when not is_first then at end from agents where is_open and needs_mark
    union all
    select task_id, p.agent, model, null from pairs p join stored on id = task_id where is_open) marks,
    lateral (select from taskfleet.tasks where id = marks.task_id for key share) still_stored),
moments as (insert into taskfleet.usage_moments select * from entries)
insert into taskfleet.usage_totals
select tenant, date_bin('15 min', at, timestamptz 'epoch'), agent, model, ${SUMS} from entries group by 1, 2, 3, 4;
set local enable_nestloop to default;
set local jit to default;
analyze taskfleet.usage_moments, taskfleet.usage_totals;`;

export const usage: Record<string, string> = {
  "027-usage": tables + enterUsage + triggers,
  // The index build ends the transaction above, so that its lock on the tasks is gone before they are all read.
  "027-usage-marks": "create index concurrently usage_marks_of_task on taskfleet.usage_marks (task_id)",
  "027-fill-usage": fill,
};
