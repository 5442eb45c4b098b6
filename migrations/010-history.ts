export const history = `
-- A step is any call of an agent's code, with its place in the order of its results. It has no value until it has ended.
alter table taskfleet.steps
  alter value drop not null,
  add kind text, add number integer, add began integer, add position integer,
  add delay_ms integer, add took_ms integer, add build text;

alter table taskfleet.tasks
  add misfits jsonb not null default '[]', add failure_is_final boolean not null default false;
create index tasks_held on taskfleet.tasks (agent) where phase = 'held';

alter table taskfleet.workers add code json not null default '[]';

-- A worker of 0.1.0, which names no build, cannot read such a history and would make its effects again.
alter table taskfleet.leases add build text;
create function taskfleet.refuse_older_worker() returns trigger language plpgsql as $$
begin
  perform from taskfleet.tasks t join taskfleet.steps s using (scope) where t.id = new.task_id and s.kind is not null;
  if found then
    raise 'task % has run on a later release, and waits for one of its workers', new.task_id;
  end if;
  return new;
end $$;
create trigger refuse_older_worker before insert on taskfleet.leases
  for each row when (new.build is null) execute function taskfleet.refuse_older_worker();
`;
