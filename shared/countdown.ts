const STEPS = 10;

export interface Countdown {
  restart(this: void): void;
  stop(this: void): void;
}

/**
 * A timer for another side's silence. A process that was frozen or busy runs its timers before it reads its sockets, so
 * a plain one would blame the other side. Here a stall of any length counts as one small step.
 */
export function countdown(ms: number, onEnd: () => void): Countdown {
  let left = STEPS;
  const timer = setInterval(() => {
    if (--left > 0) return;
    clearInterval(timer);
    onEnd();
  }, ms / STEPS);
  return { restart: () => void (left = STEPS), stop: () => clearInterval(timer) };
}
