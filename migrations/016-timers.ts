export const timers: Record<string, string> = {
  "016-signals": `
-- A signal keeps its data only while it is pending. Its row stays, so that a repeat under its key is known.
create table taskfleet.signals (
  id uuid primary key,
  tenant text not null,
  name text not null,
  root_id uuid,
  task_id uuid,
  agents jsonb,
  data json,
  request_hash text not null,
  state text not null,
  misfits jsonb not null default '[]',
  taken_by uuid,
  created_at timestamptz not null,
  expires_at timestamptz not null
);
create index signals_pending on taskfleet.signals (tenant, name, root_id) where state = 'pending';
create index signals_settled on taskfleet.signals (created_at) where state <> 'pending';
create index signals_in_tree on taskfleet.signals (root_id) where root_id is not null;

alter table taskfleet.waits add signal_id uuid;`,

  // Two trees are changed under two locks. This is what keeps both from taking one signal.
  "016-waits-by-signal": `
create unique index concurrently waits_by_signal on taskfleet.waits (signal_id) where signal_id is not null`,
  "016-waits-for-signal": `
create index concurrently waits_for_signal on taskfleet.waits (tenant, (request->>'name'), id)
where state = 'pending' and kind = 'signal'`,
  "016-waits-for-signal-in-tree": `
create index concurrently waits_for_signal_in_tree on taskfleet.waits (root_id, (request->>'name'), id)
where state = 'pending' and kind = 'signal'`,
  "016-waits-timed": `
create index concurrently waits_timed on taskfleet.waits (tenant, expires_at)
where state = 'pending' and expires_at is not null and kind <> 'approval'`,

  // A task whose start is delayed takes no place in its tenant's queue.
  "016-tasks-queued": `
create index concurrently tasks_queued on taskfleet.tasks (tenant) where state = 'submitted' and phase <> 'paused'`,
  "016-drop-tasks-not-begun": "drop index taskfleet.tasks_not_begun",
};
