import type { IncomingMessage } from "node:http";
import { expect, test } from "vitest";
import { deriveKey } from "../auth/derive.ts";
import { NAMESPACE_HEADER, signed } from "../auth/sign.ts";
import { authenticate, type AccessPolicy } from "./authorize.ts";

const master = Buffer.from("master");
const request = { target: "/v1/archive" };
const FORMS = {
  cladding: signed({ key: deriveKey(master, "storagesvc", "a"), namespace: "a" }, request),
  tenant: signed(
    { key: deriveKey(master, "storagesvc", "a") },
    { ...request, headers: { [NAMESPACE_HEADER]: "a" } },
  ),
  service: signed({ key: deriveKey(master, "storagesvc") }, request),
};

test.each([
  [true, [], ["cladding", "tenant", "service"]],
  [false, ["a"], ["cladding", "tenant", "service"]],
  [false, ["b"], ["cladding", "service"]],
  [false, [], ["cladding"]],
])(
  "with acceptStockCli %s and the migration windows %j open, the signatures %j are accepted",
  (acceptStockCli, open: string[], expected) => {
    const policy: AccessPolicy = {
      keys: (service, namespace) => [deriveKey(master, service, namespace)],
      acceptStockCli,
      fission: {
        migrationWindowOf: (tenant) => open.find((each) => each === tenant),
        windows: { tenants: () => ["a", "b"] },
      },
      isTenant: () => true,
      isGrantedByOwner: () => false,
      mayReadUnscoped: () => Promise.resolve(false),
      onBadSignature: () => undefined,
    };
    const accepted = Object.entries(FORMS).filter(([, { headers, target }]) => {
      try {
        return authenticate({ method: "GET", url: target, headers } as IncomingMessage, policy).verify();
      } catch {
        return false;
      }
    });
    expect(accepted.map(([form]) => form)).toEqual(expected);
  },
);
