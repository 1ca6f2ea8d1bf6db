import { expect, test } from "vitest";
import * as z from "zod/mini";
import { parseBody, refFields } from "./request-body.ts";

const Body = z.object({ ...refFields, avoid: z.catch(z.array(z.string()), []) });

test("a body loses its unknown fields, and an optional field gets its default", () => {
  const ref = { namespace: "shop", name: "cart" };
  expect(parseBody(Body, { ...ref, version: "2" })).toEqual({ ...ref, avoid: [] });
});

test.each([
  [undefined, "The body is missing"],
  [{ namespace: "shop", name: 1 }, "The field name is missing or has the wrong type"],
])("%j gets a 400 that names the cause", (body, message) => {
  expect(() => parseBody(Body, body)).toThrow(
    expect.objectContaining({ status: 400, message: expect.stringContaining(message) as string }),
  );
});
