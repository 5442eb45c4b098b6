export const schedules = `
create table taskfleet.schedules (
  id uuid primary key,
  tenant text not null,
  name text collate "C" not null,
  config_agents text[],
  cron text not null,
  timezone text not null,
  agent text not null,
  input json not null,
  metadata json not null,
  overlap text not null,
  paused boolean not null default false,
  next_at timestamptz not null,
  due_at timestamptz not null,
  ahead_ms double precision not null default 0,
  revision bigint not null default 0,
  last_task_id uuid,
  last_task_at timestamptz,
  skips integer not null default 0,
  last_skip_at timestamptz,
  last_skip_reason text,
  created_at timestamptz not null default now(),
  unique (tenant, name)
);
create index schedules_due on taskfleet.schedules (tenant, due_at, id) where not paused;
create index schedules_of_config on taskfleet.schedules (name) where config_agents is not null;

-- Counting a tenant's schedules for each new one would cost the square of their number.
create table taskfleet.schedule_counts (tenant text primary key, count integer not null);

create function taskfleet.count_schedules() returns trigger language plpgsql as $$
begin
  insert into taskfleet.schedule_counts as counts
  select tenant, count(*) * case when tg_op = 'INSERT' then 1 else -1 end from changed group by tenant
  on conflict (tenant) do update set count = counts.count + excluded.count;
  return null;
end $$;
create trigger count_added after insert on taskfleet.schedules
  referencing new table as changed for each statement execute function taskfleet.count_schedules();
create trigger count_deleted after delete on taskfleet.schedules
  referencing old table as changed for each statement execute function taskfleet.count_schedules();`;
