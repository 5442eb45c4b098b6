export const roles: Record<string, string> = {
  "026-roles": `
alter table taskfleet.keys add roles text[] not null default '{}';

-- Of an approval: whom its request names in "by", and when its reminder is due, until that has been stored.
alter table taskfleet.waits add asked_of text, add remind_at timestamptz;

-- Of an external call: who decides its outcome if that stays unknown. Maintenance asks them, and knows no tool's rule.
alter table taskfleet.effects add terms json;`,

  "026-waits-asked-of": `
create index concurrently waits_asked_of on taskfleet.waits (tenant, asked_of, state, id) where asked_of is not null`,
  "026-waits-to-remind": `
create index concurrently waits_to_remind on taskfleet.waits (remind_at) where settled_at is null and remind_at is not null`,
};
