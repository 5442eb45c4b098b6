/** Each index is built concurrently, which takes a migration of its own. */
export const growth: Record<string, string> = {
  "014-growth": `
-- An index on updated_at would make the update for each event dearer. This is set once, and only lists sort by it.
alter table taskfleet.tasks add ended_at timestamptz;

-- One row for each value of a root's metadata that a filter can name. A trigger adds them, for 0.1.0's gateways too.
create table taskfleet.labels (
  root_id uuid not null references taskfleet.tasks on delete cascade,
  label text not null,
  primary key (root_id, label)
);
create index labels_by_label on taskfleet.labels (label);

create function taskfleet.labels_of(tenant text, metadata jsonb) returns setof text language sql immutable as $$
  select concat_ws(chr(10), tenant, key, value) from jsonb_each_text(metadata)
  where octet_length(key) <= 768 and octet_length(value) <= 768
$$;
create function taskfleet.add_labels() returns trigger language plpgsql as $$
begin
  insert into taskfleet.labels select new.id, taskfleet.labels_of(new.tenant, new.metadata) on conflict do nothing;
  return null;
end $$;
create trigger add_labels after insert on taskfleet.tasks
  for each row when (new.parent_id is null and new.metadata <> '{}') execute function taskfleet.add_labels();

-- A worker of 0.1.0 can read neither a reference to a large value, nor the metadata that a child has from its root.
create or replace function taskfleet.refuse_older_worker() returns trigger language plpgsql as $$
begin
  perform from taskfleet.tasks t join taskfleet.tasks root on root.id = t.root_id
  where t.id = new.task_id and (
    t.metadata <> root.metadata
    or exists (select from taskfleet.steps where scope = t.scope and kind is not null)
    or exists (select from taskfleet.large_values where (context_id, tenant) = (t.context_id, t.tenant)));
  if found then
    raise 'task % has run on a later release, and waits for one of its workers', new.task_id;
  end if;
  return new;
end $$;`,

  // The first index build ends the transaction above, so that its locks are gone before the long statements below.
  "014-waits-open":
    "create index concurrently waits_open on taskfleet.waits (task_id, kind, id) where state = 'pending'",
  "014-fill-growth": `
update taskfleet.tasks set ended_at = updated_at where phase = 'ended' and parent_id is null and ended_at is null;
insert into taskfleet.labels select id, taskfleet.labels_of(tenant, metadata) from taskfleet.tasks
where parent_id is null on conflict do nothing;
analyze taskfleet.labels;`,

  "014-tasks-by-root": "create index concurrently tasks_by_root on taskfleet.tasks (root_id)",
  "014-tasks-by-parent": `
create index concurrently tasks_by_parent on taskfleet.tasks (parent_id, created_at, id) where parent_id is not null`,
  "014-tasks-open-in-tree": `
create index concurrently tasks_open_in_tree on taskfleet.tasks (root_id, phase) where parent_id is not null and phase <> 'ended'`,
  "014-tasks-asking": `
create index concurrently tasks_asking on taskfleet.tasks (parent_id, shown_wait) where parent_id is not null and shown_wait is not null`,
  "014-tasks-by-agent": "create index concurrently tasks_by_agent on taskfleet.tasks (tenant, agent, created_at, id)",
  "014-tasks-by-ending": `
create index concurrently tasks_by_ending on taskfleet.tasks (tenant, entry_agent, ended_at, id) where parent_id is null`,
  // Postgres stores each repeated key once, which makes this small enough to count from.
  "014-tasks-counted": `
create index concurrently tasks_counted on taskfleet.tasks (tenant, entry_agent, state) where parent_id is null`,
  "014-drop-tasks-in-tree": "drop index taskfleet.tasks_in_tree",
};
