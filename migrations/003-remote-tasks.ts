export const remoteTasks = `
-- The task of another server that one of ours stands for. The row outlives ours until that task is known to have ended.
create table taskfleet.remote_tasks (
  task_id uuid primary key,
  tenant text not null,
  agent text not null,
  remote_id text not null,
  cancel_tries integer not null default 0,
  cancel_after timestamptz not null default now()
);
`;
