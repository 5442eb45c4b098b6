export const reviews = `
-- Of an approval that a graph's review asked for: the key of the one call that it has let through the tool service's gate.
alter table taskfleet.waits add used_by text;`;
