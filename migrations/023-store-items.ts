export const storeItems = `
create table taskfleet.store_items (
  id bigint generated always as identity primary key,
  tenant text not null,
  namespace text collate "C" not null,
  key text collate "C" not null,
  opened_at timestamptz not null,
  value text not null,
  digest text not null,
  fields jsonb not null,
  paths jsonb,
  terms text[] not null,
  vectors bytea,
  embedded_by text,
  created_by text not null,
  updated_by text not null,
  created_at timestamptz not null,
  updated_at timestamptz not null,
  expires_at timestamptz,
  unique (tenant, namespace, key)
);

-- The order of a search. Every row meets the condition, which keeps a plan that was made while the table was empty
-- from using this index to find one item.
create index store_items_in_order on taskfleet.store_items (tenant, opened_at, id) where namespace <> '';
create index store_items_expiring on taskfleet.store_items (expires_at) where expires_at is not null;
`;
