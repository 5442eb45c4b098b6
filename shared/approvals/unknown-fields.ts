import { z } from "zod";

const JsonObject = z.record(z.string(), z.unknown());
type Schema = z.infer<typeof JsonObject>;

/**
 * The paths of the fields in `value` that a JSON Schema does not name. Validation lets them pass, and the tool then
 * drops them: an edit from `cents` to `cent` would run with no amount. A schema that names no fields, or that says
 * what others may hold, takes any.
 */
export function unknownFields(root: Schema, value: unknown): string[] {
  /** The schemas that apply together or instead of each other at one place. `seen` ends a cycle of references. */
  function expand(schema: unknown, member: unknown, seen = new Set<unknown>()): Schema[] {
    const own = JsonObject.safeParse(schema).data;
    if (!own || seen.has(schema)) return [];
    seen.add(schema);
    const choices = [own.anyOf, own.oneOf].flat().filter((choice) => choice !== undefined);
    const inner = [referredTo(root, own.$ref), own.allOf, choices.filter((choice) => mayFit(choice, member))].flat();
    return [own, ...inner.flatMap((each) => expand(each, member, seen))];
  }

  function search(candidates: unknown[], member: unknown, path: string[]): string[] {
    const schemas = candidates.flatMap((schema) => expand(schema, member));
    if (Array.isArray(member)) {
      return member.flatMap((item, index) => {
        const own = schemas.map(({ prefixItems, items }) => at(prefixItems, index) ?? at(items, index) ?? items);
        return search(own, item, [...path, String(index)]);
      });
    }
    const isClosed = schemas.some(({ properties }) => properties) && !schemas.some(takesOthers);
    return Object.entries(JsonObject.safeParse(member).data ?? {}).flatMap(([name, field]) => {
      const named = schemas.map(({ properties }) => at(properties, name)).filter((schema) => schema !== undefined);
      if (named.length === 0 && isClosed) return [[...path, name].join(".")];
      const others = schemas.map(({ additionalProperties }) => additionalProperties);
      return search(named.length > 0 ? named : others, field, [...path, name]);
    });
  }

  return search([root], value, []);
}

function takesOthers({ additionalProperties, patternProperties, unevaluatedProperties }: Schema): boolean {
  return Boolean(additionalProperties || patternProperties || unevaluatedProperties);
}

/** False for a branch of a union that another tag or a missing field rules out, so that its fields do not count. */
function mayFit(schema: unknown, value: unknown): boolean {
  const required = z.array(z.string()).safeParse(at(schema, "required")).data ?? [];
  return required.every((name) => {
    const tag = at(at(at(schema, "properties"), name), "const");
    return at(value, name) !== undefined && (tag === undefined || tag === at(value, name));
  });
}

function referredTo(root: Schema, reference: unknown): unknown {
  if (typeof reference !== "string" || !reference.startsWith("#")) return undefined;
  const names = reference.split("/").slice(1);
  return names.reduce<unknown>((schema, name) => at(schema, name.replaceAll("~1", "/").replaceAll("~0", "~")), root);
}

function at(value: unknown, name: string | number): unknown {
  return typeof value === "object" && value !== null && Object.hasOwn(value, name)
    ? Reflect.get(value, name)
    : undefined;
}
