export const maps: Record<string, string> = {
  "018-maps": `
alter table taskfleet.tasks
  add map_id uuid, add map_place integer, add maps json, add mapped integer not null default 0;

-- A map's requests that have no task yet. Each is deleted as its task is added.
create table taskfleet.map_items (
  root_id uuid not null,
  map_id uuid not null,
  place integer not null,
  tenant text not null,
  fingerprint text not null,
  input json not null,
  primary key (root_id, map_id, place)
);

-- A worker of 0.1.0 would end a map's child and not tell the map, which would then wait for ever.
create function taskfleet.keep_maps_from_older_worker() returns trigger language plpgsql as $$
begin
  perform from taskfleet.tasks t join taskfleet.tasks root on root.id = t.root_id where t.id = new.task_id and root.mapped > 0;
  if found then
    raise 'task % is in a tree that has a map, and waits for a worker of a later release', new.task_id;
  end if;
  return new;
end $$;
create trigger keep_maps_from_older_worker before insert on taskfleet.leases
  for each row when (new.build is null) execute function taskfleet.keep_maps_from_older_worker();

-- Nor may one of its gateways cancel such a task. It is known by leaving out ended_at.
create function taskfleet.keep_maps_from_older_gateway() returns trigger language plpgsql as $$
begin
  raise 'task % is part of a map, and only a later release can end it', new.id;
end $$;
create trigger keep_maps_from_older_gateway before update on taskfleet.tasks for each row
  when (new.phase = 'ended' and new.ended_at is null and (new.map_id is not null or new.maps is not null))
  execute function taskfleet.keep_maps_from_older_gateway();`,

  "018-tasks-in-map":
    "create index concurrently tasks_in_map on taskfleet.tasks (map_id, map_place) where map_id is not null",
};
