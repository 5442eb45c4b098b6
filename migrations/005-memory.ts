export const memory = `
create table taskfleet.profiles (
  tenant text not null,
  user_id text not null,
  preferences jsonb not null,
  primary key (tenant, user_id)
);

-- A branch names its checkpoint by id alone.
create index checkpoints_in_history on taskfleet.checkpoints (id) where agent is not null and namespace = '';
`;
