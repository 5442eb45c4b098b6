// A write tool's session is reset after each call, which drops prepared statements. A function keeps its plans.
export const writeCalls = `
create function taskfleet.open_write(call json, idle_ms integer, statement_ms integer) returns boolean language plpgsql as $$
begin
  -- The statement timeout holds from the next statement on. The wait for the call's key is in this one.
  perform set_config('idle_in_transaction_session_timeout', idle_ms::text, true),
    set_config('statement_timeout', statement_ms::text, true), set_config('lock_timeout', statement_ms::text, true);
  insert into taskfleet.effects (scope, key, tenant, root_id, task_id, lease, tool, kind, fingerprint)
  select scope, key, tenant, "rootId", "taskId", lease, tool, 'write', fingerprint
  from json_to_record(call) as given (scope uuid, key text, tenant text, "rootId" uuid, "taskId" uuid, lease integer, tool text, fingerprint text)
  on conflict do nothing;
  return found;
end $$;

-- It raises an error if the row is gone, so that the COMMIT which is sent behind it commits nothing.
create function taskfleet.close_write(call_scope uuid, call_key text, result json) returns void language plpgsql
  set enable_seqscan = off as $$
begin
  update taskfleet.effects set outcome = result where scope = call_scope and key = call_key and outcome is null;
  if not found then
    raise 'a write tool may not end the transaction that it is given' using errcode = 'TF002';
  end if;
end $$;

-- The checks that 001 has, in one statement.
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
  if new.kind = 'write' and not has_outcome then
    raise 'a write tool may not end the transaction that it is given' using errcode = 'TF002';
  end if;
  return null;
end $$;
`;
