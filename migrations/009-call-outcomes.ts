export const callOutcomes = `
-- What a person needs to decide an unknown outcome. Both are kept only while the call has no outcome.
alter table taskfleet.effects add arguments json, add cause text;
create index effects_open on taskfleet.effects (created_at) where outcome is null and arguments is not null;

alter table taskfleet.waits add inherited boolean not null default false;
create index waits_outcomes on taskfleet.waits (id) where state = 'pending' and kind = 'approval' and key like '%#outcome-%';

-- Only a new attempt needs its lease. One that did nothing may be taken back after the lease has gone.
drop trigger check_effect on taskfleet.effects;
create constraint trigger check_effect after insert on taskfleet.effects
  deferrable initially deferred for each row execute function taskfleet.check_effect();
create constraint trigger check_attempt after update of attempt on taskfleet.effects
  deferrable initially deferred for each row when (new.attempt > old.attempt) execute function taskfleet.check_effect();

-- A failed idempotent call can be made again, which these must not be.
update taskfleet.effects set outcome = (outcome::jsonb || '{"recorded": true, "done": true}')::json
where kind = 'external' and outcome->>'status' = 'error' and outcome->>'code' in ('invalid_output', 'rejected');

-- The runs of a call that began and never ended, which is what a call that kills the tool service leaves behind.
create table taskfleet.unfinished_calls (
  task_id uuid not null,
  key text not null,
  runs integer not null,
  running_until timestamptz not null,
  primary key (task_id, key)
);

-- A parent that has yet to read a canceled child's result tells by the error that the work was not done.
update taskfleet.tasks child set error = '{"code": "canceled", "message": "The task was canceled"}'
from taskfleet.tasks parent
where parent.phase <> 'ended' and child.parent_id = parent.id and child.state = 'canceled' and child.error is null;
`;
