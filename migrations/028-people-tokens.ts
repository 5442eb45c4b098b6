export const peopleTokens = `
-- The subject of the person who made the token, where no key did.
alter table taskfleet.tokens add person_id text;`;
