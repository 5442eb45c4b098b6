import { z } from "zod";
import { TaskError, ToolError } from "../../../sdk/index.ts";
import { asStored } from "../../../shared/db/index.ts";
import { clipMessage } from "../limits.ts";

// A `catch` must take the same way on every replay, so an error is stored with all that code tells errors apart by.

export type StoredError =
  | { thrown?: unknown }
  | {
      /** The names of its class and of that class's ancestors. */
      classes: string[];
      name: string;
      message: string;
      fields: Record<string, unknown>;
      /** By the key of their symbol. LangChain marks an error so with its class, and with whether to try again. */
      marks?: Record<string, boolean>;
      cause?: StoredError;
    };

const MAX_CAUSES = 4;
const MAX_FIELD_LENGTH = 16_384;
const Issues = z.array(z.custom<z.core.$ZodIssue>());
const KNOWN_CLASSES = [
  ToolError,
  TaskError,
  TypeError,
  RangeError,
  SyntaxError,
  ReferenceError,
  URIError,
  EvalError,
  AggregateError,
];

export function storeError(error: unknown, causes = MAX_CAUSES): StoredError {
  if (!(error instanceof Error)) return { thrown: storable(() => error) };
  const fields = [...new Set([...Object.keys(error), ...gettersOf(error), "issues"])]
    .filter((name) => name !== "cause")
    .map((name): [string, unknown] => [name, storable(() => Reflect.get(error, name))])
    .filter(([, value]) => value !== undefined);
  // A caller's words are kept at any length.
  if (error instanceof ToolError && error.correction) fields.push(["correction", error.correction]);
  return {
    classes: classesOf(error),
    name: error.name,
    message: clipMessage(error.message),
    fields: Object.fromEntries(fields),
    marks: marksOf(error),
    cause: error.cause !== undefined && causes > 0 ? storeError(error.cause, causes - 1) : undefined,
  };
}

export function reviveError(stored: StoredError): unknown {
  if (!("classes" in stored)) return stored.thrown;
  const { classes, name, message, fields, marks = {}, cause } = stored;
  // Zod has an `instanceof` of its own.
  if (name === "ZodError" && Array.isArray(fields.issues)) return new z.ZodRealError(Issues.parse(fields.issues));
  const error = errorOfClasses(classes, message, cause && { cause: reviveError(cause) });
  for (const [key, value] of Object.entries(marks))
    Object.defineProperty(error, Symbol.for(key), { value, configurable: true });
  return Object.assign(error, structuredClone(fields), { name });
}

/** The names of an error's class and of that class's ancestors. */
export function classesOf(error: Error): string[] {
  return revivedClasses.get(error) ?? prototypesOf(error).map(({ constructor }) => constructor.name);
}

/** An error that passes `instanceof` for each of these classes. */
export function errorOfClasses(classes: string[], message?: string, options?: ErrorOptions): Error {
  const error = new Error(message, options);
  const known = KNOWN_CLASSES.find((each) => classes.includes(each.name)) ?? Error;
  if (classes[0] === known.name) Object.setPrototypeOf(error, known.prototype);
  else {
    // Code may quote the name of an error's class, as LangChain's retry middleware does.
    const { prototype } = Object.defineProperty(class extends Error {}, "name", { value: classes[0] });
    Object.setPrototypeOf(prototype, known.prototype);
    Object.setPrototypeOf(error, prototype);
    passForInstance(error, classes);
  }
  return error;
}

function marksOf(error: Error): Record<string, boolean> | undefined {
  const marks = Object.getOwnPropertySymbols(error).flatMap((symbol): [string, boolean][] => {
    const key = Symbol.keyFor(symbol);
    const value: unknown = Reflect.get(error, symbol);
    return key !== undefined && typeof value === "boolean" ? [[key, value]] : [];
  });
  return marks.length > 0 ? Object.fromEntries(marks) : undefined;
}

/** A field such as an HTTP client's socket is left out. */
function storable(read: () => unknown): unknown {
  try {
    const value = read();
    return JSON.stringify(value).length <= MAX_FIELD_LENGTH ? asStored(value) : undefined;
  } catch {
    return undefined;
  }
}

function prototypesOf(instance: object): object[] {
  const prototype = Reflect.getPrototypeOf(instance);
  return prototype && prototype !== Object.prototype ? [prototype, ...prototypesOf(prototype)] : [];
}

function gettersOf(error: Error): string[] {
  const members = prototypesOf(error).flatMap((prototype) =>
    Object.entries(Object.getOwnPropertyDescriptors(prototype)),
  );
  return members.flatMap(([name, member]) => ("get" in member ? name : []));
}

const revivedClasses = new WeakMap<object, string[]>();

/**
 * The process that replays an error may never have seen its class, which is the user's own. Every such class inherits
 * `instanceof` from `Error`, so that is taught to know a revived error by its classes' names.
 */
function passForInstance(error: Error, classes: string[]): void {
  revivedClasses.set(error, classes);
  if (Object.hasOwn(Error, Symbol.hasInstance)) return;
  Object.defineProperty(Error, Symbol.hasInstance, {
    configurable: true,
    value(this: { name: string }, candidate: object): boolean {
      const isInstance = Function.prototype[Symbol.hasInstance].call(this, candidate);
      return isInstance || (revivedClasses.get(candidate)?.includes(this.name) ?? false);
    },
  });
}
