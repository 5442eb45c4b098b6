// What tasks have used and cost, over time. It outlives the tasks, and holds nothing that a user wrote.

export { readUsage, type UsageFilter } from "./report.ts";
export { deleteOldMoments, sumUsageEntries } from "./totals.ts";
