export const spending = `
-- Counts: the billionths of a dollar that model calls cost, and the calls whose cost is unknown.
alter table taskfleet.measurements add spent jsonb not null default '{}';
`;
