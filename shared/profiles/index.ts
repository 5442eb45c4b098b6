// What is remembered of each user.

export { deletePreference, deleteProfile, readPreferences } from "./profiles.ts";
