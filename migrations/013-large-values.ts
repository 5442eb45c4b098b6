export const largeValues = `
create table taskfleet.large_values (
  id text not null,
  context_id text not null,
  tenant text not null,
  keepers uuid[] not null,
  value text not null,
  primary key (id, context_id, tenant)
);
create index large_values_in_context on taskfleet.large_values (context_id, tenant);

-- Most of the bytes are files in base64, which Postgres would spend time on and fail to compress.
alter table taskfleet.large_values alter value set storage external;
`;
