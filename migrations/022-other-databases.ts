export const otherDatabases: Record<string, string> = {
  "022-other-databases": `
-- For a write in another database: its name, and the receipt that the write leaves there if it commits.
alter table taskfleet.effects add database text, add call_id uuid, add try_id uuid;

-- The receipts whose ledger rows have gone. Each stays here until a tool service has deleted it from its database.
create table taskfleet.spent_receipts (
  try_id uuid primary key,
  call_id uuid not null,
  database text not null,
  tenant text not null
);
create index spent_receipts_in_database on taskfleet.spent_receipts (database);

create function taskfleet.spend_receipt() returns trigger language plpgsql as $$
begin
  insert into taskfleet.spent_receipts values (old.try_id, old.call_id, old.database, old.tenant) on conflict do nothing;
  return null;
end $$;
create trigger spend_receipt after delete on taskfleet.effects
  for each row when (old.database is not null) execute function taskfleet.spend_receipt();

-- The checks that 001 has, in one statement. The row of a write in another database commits before it has an outcome.
create or replace function taskfleet.check_effect() returns trigger language plpgsql set enable_seqscan = off as $$
declare
  holds_lease boolean;
  has_outcome boolean;
begin
  select
    exists (select from taskfleet.leases where task_id = new.task_id and number = new.lease for key share),
    exists (select from taskfleet.effects where scope = new.scope and key = new.key and outcome is not null)
  into holds_lease, has_outcome;
  if new.task_id is not null and not holds_lease then
    raise 'lease % of task % no longer stands', new.lease, new.task_id using errcode = 'TF001';
  end if;
  if new.kind = 'write' and new.database is null and not has_outcome then
    raise 'a write tool may not end the transaction that it is given' using errcode = 'TF002';
  end if;
  return null;
end $$;`,

  "022-effects-in-doubt": `
create index concurrently effects_in_doubt on taskfleet.effects (database, created_at)
where outcome is null and database is not null`,
};
