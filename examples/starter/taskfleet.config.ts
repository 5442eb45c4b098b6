import { defineConfig } from "taskfleet";
import { notes } from "./notes.ts";

export default defineConfig({
  agents: [notes],
  migrations: {
    "001-notes": "create table notes (id serial primary key, text text not null)",
  },
});
