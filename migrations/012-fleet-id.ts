export const fleetId = `
-- One row. With the server and the database, it makes the id that the fleet's keys and channels in Redis carry.
create table taskfleet.identity (seed uuid primary key);
insert into taskfleet.identity values (gen_random_uuid());

-- A worker's last heartbeat. One of 0.1.0 leaves it null, and so is never taken over early.
alter table taskfleet.workers add heard_at timestamptz;
`;
