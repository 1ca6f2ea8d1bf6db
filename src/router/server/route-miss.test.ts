import { expect, test } from "vitest";
import { keys, startListeners } from "../../../test/support/listeners.ts";
import { signed } from "../../auth/sign.ts";
import { internalTargets, ROUTE_MISS_HEADER } from "./paths.ts";

test("only the internal listener's own 404 has X-Fission-Route-Miss", async () => {
  const { internal, router } = await startListeners({
    pod: (_, response) => response.writeHead(404, { [ROUTE_MISS_HEADER]: "1" }).end(),
  });
  const callSigned = (target: string) =>
    internal.call(target, signed({ key: keys("router-internal")[0] }, { target }));
  const responses = [
    await callSigned("/fission-function/ns/f:gone"),
    await callSigned("/fission-function/ns/f"),
    await router.call("/elsewhere"),
  ];
  expect(responses.map(({ status }) => status)).toEqual([404, 404, 404]);
  expect(responses.map(({ headers }) => headers[ROUTE_MISS_HEADER])).toEqual(["1", undefined, undefined]);
});

test.each([
  ["/fission-function/a/f:prod/x", "a"],
  ["/fission-function/a/f%3Aprod/x", "a"],
  ["/fission-function/f:prod/x", "default"],
  ["/fission-function/default/f:prod/x", "default"],
])("%s names an alias in the namespace %s", (path, namespace) => {
  expect(internalTargets(path)).toContainEqual({ fn: { namespace, name: "f:prod" }, rest: "/x" });
});
