/** Checks the JSON bodies of requests to the executor. */

import * as z from "zod/mini";
import { HttpError } from "../../base/http-server.ts";

/** The fields that name a Function. */
export const refFields = { namespace: z.string(), name: z.string() };

/** Returns the body as `schema` parses it, or throws a 400 that names the first bad field. */
export function parseBody<T>(schema: z.ZodMiniType<T>, body: unknown): T {
  const result = z.safeParse(schema, body);
  if (result.success) return result.data;
  const field = result.error.issues[0]?.path.join(".");
  throw new HttpError(400, `${field ? `The field ${field}` : "The body"} is missing or has the wrong type.`);
}
