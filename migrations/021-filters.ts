/** Few tasks fail, so these are small, and a task that does not is never written to them. */
export const filters: Record<string, string> = {
  "021-tasks-failed": `
create index concurrently tasks_failed on taskfleet.tasks (tenant, created_at, id) where state = 'failed'`,
  "021-tasks-by-error": `
create index concurrently tasks_by_error on taskfleet.tasks (tenant, (error->>'code'), created_at, id) where error is not null`,
};
