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
`;
