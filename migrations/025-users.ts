/** SQL: adds a row for each context of the roots in `tasks`, from the oldest of them. */
const insertContexts = (tasks: string): string => `
  insert into taskfleet.contexts as c (id, tenant, owner, person, agent, opening, created_at, updated_at)
  select context_id, tenant, owner, case when sent_by->>'kind' = 'person' then sent_by->>'id' else '' end, entry_agent,
    taskfleet.opening_of(input, context_id, tenant), created_at, latest
  from (
    select distinct on (context_id, tenant) context_id, tenant, owner, sent_by, entry_agent, input, created_at,
      max(created_at) over (partition by context_id, tenant) as latest
    from ${tasks} where parent_id is null order by context_id, tenant, created_at, id) oldest`;

export const users: Record<string, string> = {
  "025-users": `
alter table taskfleet.tasks add sent_by json, add owner text;

-- One row for each context that has a task. Triggers keep it so, for the roles of 0.1.0 too.
create table taskfleet.contexts (
  id text not null,
  tenant text not null,
  owner text,
  person text not null,
  agent text not null,
  opening text not null,
  created_at timestamptz not null,
  updated_at timestamptz not null,
  primary key (id, tenant)
);
-- Every row meets the condition, which keeps a plan that was made while the table was empty from using this index to
-- find one context.
create index contexts_latest on taskfleet.contexts (tenant, person, agent, updated_at, id) where agent <> '';

-- The start of a request's text, which may be a reference to a large value, or else the name of its first file.
create function taskfleet.opening_of(input json, context text, of_tenant text) returns text language plpgsql stable as $$
declare
  words text := input->>'text';
begin
  if starts_with(words, '\uFDD0') then
    select substr(value, 1, 2000) into words from taskfleet.large_values
    where (id, context_id, tenant) = (substr(words, 2, 43), context, of_tenant);
  end if;
  return left(coalesce(nullif(ltrim(words, E' \\t\\r\\n'), ''), input#>>'{files,0,name}', ''), 120);
end $$;

create function taskfleet.add_contexts() returns trigger language plpgsql set enable_seqscan = off as $$
begin
  ${insertContexts("added")}
  on conflict (id, tenant) do update set updated_at = greatest(c.updated_at, excluded.updated_at);
  return null;
end $$;
create trigger add_contexts after insert on taskfleet.tasks
  referencing new table as added for each statement execute function taskfleet.add_contexts();

create function taskfleet.drop_contexts() returns trigger language plpgsql set enable_seqscan = off as $$
declare
  left_by record;
begin
  for left_by in select distinct context_id, tenant from deleted where parent_id is null loop
    delete from taskfleet.contexts
    where (id, tenant) = (left_by.context_id, left_by.tenant) and not exists (
      select from taskfleet.tasks where (context_id, tenant) = (left_by.context_id, left_by.tenant));
  end loop;
  return null;
end $$;
create trigger drop_contexts after delete on taskfleet.tasks
  referencing old table as deleted for each statement execute function taskfleet.drop_contexts();`,

  // The index build ends the transaction above, so that its locks are gone before the long statements below.
  "025-tasks-by-owner": `
create index concurrently tasks_by_owner on taskfleet.tasks (tenant, owner, created_at, id) where owner is not null`,

  // The second statement is for the contexts that were erased while the first one ran.
  "025-fill-contexts": `
${insertContexts("taskfleet.tasks")}
on conflict (id, tenant) do update set agent = excluded.agent, opening = excluded.opening, created_at = excluded.created_at;
delete from taskfleet.contexts c
where not exists (select from taskfleet.tasks t where (t.context_id, t.tenant) = (c.id, c.tenant));
analyze taskfleet.contexts;`,
};
