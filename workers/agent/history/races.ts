import { isGraphBubbleUp } from "@langchain/langgraph";
import { awaitersOf, type Resolve } from "./awaiters.ts";

type Callback = (this: void, outcome: unknown) => unknown;

/** A promise that the first of several others may settle. `Promise.all` makes one too, which a failure decides. */
interface Race {
  resolve: Resolve;
  decided: boolean;
}

interface Entering {
  race: Race;
  fulfilled: Callback;
  rejected: Callback;
}

/** `Promise.race`, `Promise.any` or `Promise.all`. */
export type Combinator = (this: unknown, entrants: Iterable<unknown>) => Promise<unknown>;

/**
 * The races of one run's code. They tell a branch that has lost from one that is still needed, or that nobody awaits.
 * Watching them changes neither their outcomes nor the order in which any code is woken.
 */
export class Races {
  /** The races of each pending entrant, by the name of the function that awaits it for them. */
  readonly #enterings = new Map<string, Entering[]>();
  readonly #names = new WeakMap<Promise<unknown>, string>();
  readonly #byHand = new WeakMap<Callback, Race>();
  readonly #followed: object;
  #entrants = 0;

  constructor() {
    const listen = this.#listen.bind(this);
    // Its `constructor` is still `Promise`, so `await` takes such a promise as it does any other.
    this.#followed = {
      // oxlint-disable-next-line unicorn/no-thenable
      then(this: Promise<unknown>, fulfilled?: Callback, rejected?: Callback) {
        return listen(this, fulfilled, rejected);
      },
      // It gives `then` two callbacks of the language's own, which must not be taken for those of a race.
      finally(this: Promise<unknown>, callback?: () => void): unknown {
        // oxlint-disable-next-line unicorn/no-thenable
        return Promise.prototype.finally.call({ then: Promise.prototype.then.bind(this) }, callback);
      },
    };
    Object.setPrototypeOf(this.#followed, Promise.prototype);
  }

  /** Runs a combinator of the language's own, on a stand-in for `Promise` that sees the entrants and the decision. */
  combine(combinator: Combinator, entrants: Iterable<unknown>): Promise<unknown> {
    const race: Race = { resolve() {}, decided: false };
    function StandIn(start: (fulfill: Callback, reject: Callback) => void): Promise<unknown> {
      return new Promise((resolve, reject) => {
        race.resolve = resolve;
        start(deciding(race, resolve), deciding(race, reject));
      });
    }
    StandIn.resolve = (entrant: unknown) => ({
      // oxlint-disable-next-line unicorn/no-thenable
      then: (fulfilled: Callback, rejected: Callback) =>
        this.#enter(Promise.resolve(entrant), { race, fulfilled, rejected }),
    });
    return combinator.call(StandIn, entrants);
  }

  /** Has a call's promise notice a race made by hand, in which each entrant's `then` is given the same `resolve`. */
  follow(promise: Promise<unknown>): Promise<unknown> {
    Object.setPrototypeOf(promise, this.#followed);
    return promise;
  }

  /** Gives the way to ask, for as long as no code is woken, whether a promise leads only to races that are decided. */
  judge(): (resolve: Resolve) => Promise<boolean> {
    const verdicts = new Map<Resolve, boolean>();
    const hasLost = async (resolve: Resolve): Promise<boolean> => {
      const known = verdicts.get(resolve);
      if (known !== undefined) return known;
      verdicts.set(resolve, false);
      const enterings = this.#enterings.get((await awaitersOf(resolve)).at(-1) ?? "");
      if (!enterings) return false;
      for (const { race } of enterings) if (!race.decided && !(await hasLost(race.resolve))) return false;
      verdicts.set(resolve, true);
      return true;
    };
    return hasLost;
  }

  #listen(promise: Promise<unknown>, fulfilled?: Callback, rejected?: Callback): Promise<unknown> {
    if (!fulfilled || !isResolve(fulfilled)) return Promise.prototype.then.call(promise, fulfilled, rejected);
    const race = this.#byHand.get(fulfilled) ?? { resolve: fulfilled, decided: false };
    this.#byHand.set(fulfilled, race);
    return new Promise((resolve, reject) => {
      const passOn = (callback: Callback) => (outcome: unknown) => {
        try {
          resolve(callback(outcome));
        } catch (error) {
          reject(error);
        }
      };
      const onRejection = rejected ? passOn(isResolve(rejected) ? deciding(race, rejected) : rejected) : reject;
      this.#enter(promise, { race, fulfilled: passOn(deciding(race, fulfilled)), rejected: onRejection });
    });
  }

  /** However many races a promise is in, it gets one listener, so that `awaitersOf` comes to that and gives its name. */
  #enter(entrant: Promise<unknown>, entering: Entering): void {
    const earlier = this.#enterings.get(this.#names.get(entrant) ?? "");
    if (earlier) return void earlier.push(entering);
    const name = `entrant ${++this.#entrants}`;
    const enterings = [entering];
    this.#names.set(entrant, name);
    this.#enterings.set(name, enterings);
    const listener = async (): Promise<void> => {
      let settled: ["fulfilled" | "rejected", unknown];
      try {
        settled = ["fulfilled", await entrant];
      } catch (error) {
        settled = ["rejected", error];
      }
      this.#enterings.delete(name);
      for (const each of enterings) each[settled[0]](settled[1]);
    };
    void Object.defineProperty(listener, "name", { value: name })();
  }
}

/** A graph's pause decides nothing, since the node runs again. */
function deciding(race: Race, settle: Callback): Callback {
  return (outcome) => {
    race.decided ||= !(outcome instanceof Error && isGraphBubbleUp(outcome));
    return settle(outcome);
  };
}

/** Those that `new Promise` gives are built in, and have no name. */
function isResolve(callback: Callback): boolean {
  return typeof callback === "function" && callback.name === "" && String(callback).endsWith("{ [native code] }");
}
