export const history = `
-- A step is any call of an agent's code, with its place in the order of its results. It has no value until it has ended.
alter table taskfleet.steps
  alter value drop not null,
  add kind text, add began integer, add position integer, add delay_ms integer, add build text;

alter table taskfleet.tasks
  add misfits jsonb not null default '[]', add failure_is_final boolean not null default false;
create index tasks_held on taskfleet.tasks (agent) where phase = 'held';

alter table taskfleet.workers add code json not null default '[]';
`;
