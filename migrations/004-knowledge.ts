export const knowledge = `
-- A changed document gets a new row, so that replacing it is one statement and nothing of the old one stays.
create table taskfleet.knowledge_documents (
  id bigint generated always as identity primary key,
  tenant text not null,
  source text not null,
  title text,
  digest text not null,
  passages integer not null,
  terms integer not null,
  added_at timestamptz not null default now(),
  unique (tenant, source)
);

create table taskfleet.knowledge_passages (
  document_id bigint not null references taskfleet.knowledge_documents on delete cascade,
  position integer not null,
  page integer,
  text text not null,
  primary key (document_id, position)
);

-- The inverted index. The arrays run in step: each passage that has the term, how often, and that passage's length.
create table taskfleet.knowledge_postings (
  tenant text not null,
  term text collate "C" not null,
  document_id bigint not null references taskfleet.knowledge_documents on delete cascade,
  positions integer[] not null,
  frequencies integer[] not null,
  lengths integer[] not null
);
create index on taskfleet.knowledge_postings (term, tenant);
create index on taskfleet.knowledge_postings (document_id);
`;
