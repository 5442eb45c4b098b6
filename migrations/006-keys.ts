export const keys = `
-- A key is 256 random bits, so a fast hash is enough. A null list of agents means every agent.
create table taskfleet.keys (
  id uuid primary key,
  hash bytea not null unique,
  name text not null,
  tenant text not null,
  scopes text[] not null,
  agents text[],
  created_at timestamptz not null default now(),
  revoked_at timestamptz
);

-- What a browser holds in place of a key: for one conversation, or with none for Bull Board.
create table taskfleet.tokens (
  hash bytea primary key,
  key_id uuid,
  tenant text not null,
  agent text,
  context_id text,
  metadata json,
  expires_at timestamptz not null
);
create index tokens_expiring on taskfleet.tokens (expires_at);
create index tokens_in_context on taskfleet.tokens (context_id, tenant);

insert into taskfleet.secrets (name, value) values ('tools', encode(
  sha256(uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid())), 'hex'));

create index tasks_not_begun on taskfleet.tasks (tenant) where state = 'submitted';
`;
