export const webhooks = `
-- A standing webhook, from the config, has no tenant, root or task.
create table taskfleet.webhooks (
  id uuid primary key,
  tenant text,
  root_id uuid,
  task_id uuid,
  url text not null,
  format text not null,
  types text[] not null,
  secret text,
  headers json not null,
  push_config json,
  gone boolean not null default false,
  created_at timestamptz not null default clock_timestamp()
);
create index webhooks_in_tree on taskfleet.webhooks (root_id);

create table taskfleet.deliveries (
  id uuid primary key default gen_random_uuid(),
  position bigint generated always as identity,
  tenant text not null,
  root_id uuid,
  task_id uuid,
  approval_id uuid,
  -- Posts to one URL keep their order within a subject: a task, or an approval that has none.
  subject uuid not null generated always as (coalesce(task_id, approval_id)) stored,
  webhook_id uuid not null,
  url text not null,
  type text not null,
  moment json,
  created_at timestamptz not null default now(),

  state text not null default 'pending',
  -- While a sender holds the delivery, this is when its claim runs out.
  due_at timestamptz not null default now(),
  claimed_at timestamptz,
  trying_since timestamptz not null default now(),
  tries integer not null default 0,
  attempts jsonb not null default '[]'
);
create index deliveries_due on taskfleet.deliveries (url, due_at, position) where state = 'pending';
create index deliveries_of_subject on taskfleet.deliveries (subject, position);
create index deliveries_newest on taskfleet.deliveries (tenant, position);
create index deliveries_in_tree on taskfleet.deliveries (root_id);

create table taskfleet.secrets (
  name text primary key,
  value text not null
);
-- gen_random_uuid() is the one source of strong randomness that needs no extension.
insert into taskfleet.secrets (name, value) values ('webhooks', 'whsec_' || encode(
  sha256(uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid())), 'base64'));
`;
