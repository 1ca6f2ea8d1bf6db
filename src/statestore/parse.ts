/** Checks the body of a request against its schema. */

import type * as z from "zod/mini";
import { HttpError } from "../base/http-server.ts";

/** The error names the field but not its value, which may be secret. */
export function parsed<S extends z.ZodMiniType>(schema: S, value: unknown): z.infer<S> {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  const path = result.error.issues[0]?.path.join(".");
  throw new HttpError(
    400,
    path ? `The field ${path} is missing or not valid.` : "The body must be a JSON object.",
  );
}
