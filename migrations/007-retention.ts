export const retention = `
-- Not on updated_at, which changes with every event: an index on it would make each of those updates dearer.
create index tasks_ended on taskfleet.tasks (created_at, id) where parent_id is null and phase = 'ended';
create index tasks_retrying on taskfleet.tasks (retry_of) where retry_of is not null;
create index steps_in_tree on taskfleet.steps (root_id);
create index effects_in_tree on taskfleet.effects (root_id, created_at);

-- A retry relies on its task's ledger rows, so it must not be stored once they have been deleted.
alter table taskfleet.tasks add foreign key (retry_of) references taskfleet.tasks on delete set null;
`;
