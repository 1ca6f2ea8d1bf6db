/**
 * Checks the invariants that must hold after every event. Cladding's own code signs and verifies the
 * requests.
 */

import type { IncomingMessage } from "node:http";
import { keyringOf, type Keys } from "../../../src/auth/keyring.ts";
import { NAMESPACE_HEADER, signed } from "../../../src/auth/sign.ts";
import { Verification } from "../../../src/auth/verify.ts";
import { HttpError } from "../../../src/base/http-server.ts";
import type { KubeObject } from "../../../src/kube/objects.ts";
import { authenticate, type AccessPolicy } from "../../../src/storage/authorize.ts";
import { keyExpectedBy } from "../../../src/takeover/runtime/fission-state.ts";
import { remembered } from "./memoize.ts";
import {
  FISSIONS_MASTER,
  keyOfOldPod,
  keysMountedIn,
  keysUnder,
  type OldPod,
  type OurPod,
  type Process,
  type Tenant,
  type World,
} from "./model.ts";

/** A request's signing key, the tenant that its signature covers, and the tenant that only a header names. */
type Caller = [key: Buffer | undefined, signed?: string, named?: string];

function requestBy([key, namespace, named]: Caller): IncomingMessage {
  const call = { target: "/", headers: named ? { [NAMESPACE_HEADER]: named } : undefined };
  return { method: "GET", url: "/", headers: signed({ key, namespace }, call).headers } as IncomingMessage;
}

function passes(verify: () => unknown): boolean {
  try {
    verify();
    return true;
  } catch (error) {
    if (error instanceof HttpError) return false;
    throw error;
  }
}

const accepts = remembered((keys: Buffer[], caller: Caller) =>
  passes(() => new Verification(requestBy(caller)).match(keys.map((key) => ({ key })))),
);

const ourStorageAccepts = remembered(
  (caller: Caller, masters: Keys, open: string[], acceptStockCli: boolean) => {
    const policy: AccessPolicy = {
      keys: keyringOf(() => masters),
      acceptStockCli,
      fission: {
        migrationWindowOf: (tenant: string) => open.find((each) => each === tenant),
        windows: { tenants: () => open },
      },
      isTenant: () => true,
      inherits: () => false,
      isGranted: () => Promise.resolve(false),
      onBadSignature: () => undefined,
    };
    return passes(() => authenticate(requestBy(caller), policy).caller());
  },
);

function keyUsedBy(caller: Process, pod: KubeObject, tenant: string): Buffer | undefined {
  return keyExpectedBy(
    pod,
    { service: "fetcher", tenant, window: caller.migrationWindowOf(tenant) },
    caller.keys,
  );
}

/** Checks both storage services, because a request can reach either while both run. */
function* storageRefusals(world: World, { name }: Tenant, caller: Caller): Generator<string> {
  const { from, acceptStockCli } = world.setting;
  const fissionsKeys = () =>
    [undefined, ...(from === "1.26" ? [] : [name])].flatMap((tenant) =>
      keysUnder([FISSIONS_MASTER], "storagesvc", tenant),
    );
  if (world.fissions.has("storagesvc") && !accepts(fissionsKeys(), caller))
    yield "Fission's storage refuses it";

  const storage = world.ours.get("storagesvc");
  if (!storage?.isReady) return;
  const open = [...storage.windows.keys()].filter((tenant) => storage.migrationWindowOf(tenant));
  if (!ourStorageAccepts(caller, storage.mounted, open, acceptStockCli)) yield "our storage refuses it";
}

function* flawsOfOldPod(world: World, tenant: Tenant, pod: OldPod): Generator<string> {
  const keeper = pod.role === "builder" ? "buildermgr" : "executor";
  const caller = world.ours.get(keeper);
  const ourKey =
    caller?.leads && pod.role !== "newdeploy" ? keyUsedBy(caller, pod.object, tenant.name) : undefined;
  if (
    ourKey &&
    caller?.windows.get(tenant.name)?.closed &&
    caller.keys("fetcher").some((key) => key.equals(ourKey))
  )
    yield "it is sent a shared key, though its window has closed";
  // Restored pods, and pods in a forced migration window, may fail until they are replaced. Only the check
  // above applies to them.
  if (pod.isRestored || world.migrationWindowOf(tenant)?.closed === "forced") return;

  const key = keyOfOldPod(pod, "fetcher");
  if (!key) {
    yield "it has no key, and so is open to anyone or cannot start";
    return;
  }
  if (ourKey && !accepts([key], [ourKey])) yield `it refuses our ${keeper}`;
  if (world.fissions.has(keeper) && pod.env.hasOwnKeys !== (world.setting.from === "1.27 dynamic"))
    yield `it refuses Fission's ${keeper}`;
  const named = pod.env.hasOwnKeys ? tenant.name : undefined;
  yield* storageRefusals(world, tenant, [keyOfOldPod(pod, "storagesvc"), undefined, named]);
}

function* flawsOfOurPod(world: World, tenant: Tenant, pod: OurPod): Generator<string> {
  const keys = keysMountedIn(pod);
  if (keys("fetcher").length === 0) {
    yield "it has no key";
    return;
  }
  const executor = world.ours.get("executor");
  const key = executor?.leads ? keyUsedBy(executor, pod.object, tenant.name) : undefined;
  if (key && !accepts(keys("fetcher"), [key])) yield "it refuses our executor";
  yield* storageRefusals(world, tenant, [keys("storagesvc")[0], tenant.name]);
}

export function* flawsOf(world: World): Generator<string> {
  if (world.ours.get("router")?.isReady && world.fissions.has("executor"))
    yield "Fission's executor can reap the pods that our router uses";
  const serving = [...world.ours.values()].find(
    ({ name, isReady }) => isReady && name !== "tenantcontroller",
  );

  for (const tenant of world.tenants) {
    if (serving && !tenant.isProvisioned) yield `our ${serving.name} has no rights in ${tenant.name}`;
    if (tenant.windows.some(({ closed }) => closed) && !world.migrationWindowOf(tenant)?.closed)
      yield `the window of ${tenant.name} has opened again`;
    for (const pod of tenant.oldPods)
      for (const flaw of flawsOfOldPod(world, tenant, pod))
        yield `Fission's ${tenant.name}/${pod.object.metadata.name}: ${flaw}`;
    for (const pod of tenant.ourPods)
      for (const flaw of flawsOfOurPod(world, tenant, pod))
        yield `our ${tenant.name}/${pod.object.metadata.name}: ${flaw}`;
  }
}
