import { fleet } from "./001-fleet.ts";
import { webhooks } from "./002-webhooks.ts";
import { remoteTasks } from "./003-remote-tasks.ts";
import { knowledge } from "./004-knowledge.ts";
import { memory } from "./005-memory.ts";
import { keys } from "./006-keys.ts";
import { retention } from "./007-retention.ts";
import { telemetry } from "./008-telemetry.ts";
import { callOutcomes } from "./009-call-outcomes.ts";
import { history } from "./010-history.ts";
import { spending } from "./011-spending.ts";
import { fleetId } from "./012-fleet-id.ts";
import { largeValues } from "./013-large-values.ts";
import { growth } from "./014-growth.ts";
import { writeCalls } from "./015-write-calls.ts";
import { timers } from "./016-timers.ts";
import { schedules } from "./017-schedules.ts";
import { maps } from "./018-maps.ts";
import { typedData } from "./019-typed-data.ts";
import { toolLimits } from "./020-tool-limits.ts";
import { filters } from "./021-filters.ts";
import { otherDatabases } from "./022-other-databases.ts";
import { storeItems } from "./023-store-items.ts";
import { reviews } from "./024-reviews.ts";
import { users } from "./025-users.ts";
import { roles } from "./026-roles.ts";
import { usage } from "./027-usage.ts";
import { peopleTokens } from "./028-people-tokens.ts";
import { rights } from "./029-rights.ts";

/** The fleet's own migrations, by name, in order. */
export const fleetMigrations: Record<string, string> = {
  "001-fleet": fleet,
  "002-webhooks": webhooks,
  "003-remote-tasks": remoteTasks,
  "004-knowledge": knowledge,
  "005-memory": memory,
  "006-keys": keys,
  "007-retention": retention,
  "008-telemetry": telemetry,
  "009-call-outcomes": callOutcomes,
  "010-history": history,
  "011-spending": spending,
  "012-fleet-id": fleetId,
  "013-large-values": largeValues,
  ...growth,
  "015-write-calls": writeCalls,
  ...timers,
  "017-schedules": schedules,
  ...maps,
  "019-typed-data": typedData,
  ...toolLimits,
  ...filters,
  ...otherDatabases,
  "023-store-items": storeItems,
  "024-reviews": reviews,
  ...users,
  ...roles,
  ...usage,
  "028-people-tokens": peopleTokens,
  ...rights,
};
