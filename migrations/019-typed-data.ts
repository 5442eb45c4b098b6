// It is text, so that a large value is one long string, which the store keeps apart from the task's row.
export const typedData = "alter table taskfleet.tasks add data_json text";
