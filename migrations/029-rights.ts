export const rights: Record<string, string> = {
  "029-rights": `
update taskfleet.keys set scopes = scopes || '{deployment}'
where tenant = 'default' and 'admin' = any(scopes) and not 'deployment' = any(scopes);

-- Bull Board's cookies, of the keys that may no longer open it.
update taskfleet.tokens set expires_at = now() where context_id is null and tenant <> 'default';

-- The row with no tenant is the deployment's. A null secret, here or in "previous", is the fleet's original one, which
-- may be a setting and so cannot be copied.
create table taskfleet.webhook_secrets (
  id uuid primary key default gen_random_uuid(),
  tenant text unique,
  secret text,
  previous jsonb not null default '[]'
);

-- The original secret has signed for every tenant so far, and each may know it, even one whose keys are revoked. So it
-- can stay a tenant's only if there has been no other, and then the standing webhooks can go on with it too.
with tenants as (
  select tenant from taskfleet.keys
  union select 'default' where exists (select from taskfleet.deliveries where tenant = 'default')
)
insert into taskfleet.webhook_secrets (tenant, secret, previous)
select coalesce(min(tenant), 'default'), null, '[]'::jsonb from tenants having count(*) <= 1
union all
select null,
  'whsec_' || encode(
    sha256(uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid())), 'base64'),
  case when count(*) = 1 then '[{"secret": null, "endsAt": null}]' else '[]' end::jsonb
from tenants;
`,
  "029-deliveries-of-webhook": `
create index concurrently deliveries_of_webhook on taskfleet.deliveries (webhook_id, position)`,
};
