// Schedules: what each asks for, and when it next does. The tasks are made by maintenance and by the gateway.

export { checkSchedule, type CheckedSchedule, type ScheduleDefinition } from "./definition.ts";
export { registerSchedules } from "./register.ts";
export {
  createSchedule,
  deleteSchedule,
  findSchedule,
  listSchedules,
  pauseSchedule,
  publicSchedule,
  replaceSchedule,
  resumeSchedule,
} from "./schedules.ts";
export { isScheduleChanged, SCHEDULE_WRITERS, type ScheduleRow } from "./tables.ts";
export {
  bringSchedulesForward,
  findDueSchedules,
  manualSubmission,
  skipTicks,
  tickPlanner,
  tickSubmission,
  timeUntilTick,
  type Tick,
} from "./ticks.ts";
