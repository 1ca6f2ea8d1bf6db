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
import { memoize } from "./memoize.ts";
import {
  FISSION_MASTER_KEY,
  keyOfFissionPod,
  keysMountedIn,
  keysUnder,
  type FissionPod,
  type CladdingPod,
  type Process,
  type Tenant,
  type ClusterModel,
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

const accepts = memoize((keys: Buffer[], caller: Caller) =>
  passes(() => new Verification(requestBy(caller)).match(keys.map((key) => ({ key })))),
);

const claddingStorageAccepts = memoize(
  (caller: Caller, masters: Keys, open: string[], acceptStockCli: boolean) => {
    const policy: AccessPolicy = {
      keys: keyringOf(() => masters),
      acceptStockCli,
      fission: {
        migrationWindowOf: (tenant: string) => open.find((each) => each === tenant),
        windows: { tenants: () => open },
      },
      isTenant: () => true,
      isGrantedByOwner: () => false,
      mayReadUnscoped: () => Promise.resolve(false),
      onBadSignature: () => undefined,
    };
    return passes(() => authenticate(requestBy(caller), policy).verify());
  },
);

function keyUsedBy(caller: Process, pod: KubeObject, tenant: string): Buffer | undefined {
  return keyExpectedBy(pod, "fetcher", tenant, caller);
}

/** Checks both storage services, because a request can reach either while both run. */
function* storageRejections(model: ClusterModel, { name }: Tenant, caller: Caller): Generator<string> {
  const { from, acceptStockCli } = model.setting;
  const fissionKeys = () =>
    [undefined, ...(from === "1.26" ? [] : [name])].flatMap((tenant) =>
      keysUnder([FISSION_MASTER_KEY], "storagesvc", tenant),
    );
  if (model.fissionComponents.has("storagesvc") && !accepts(fissionKeys(), caller))
    yield "Fission's storage rejects it";

  const storage = model.claddingComponents.get("storagesvc");
  if (!storage?.isReady) return;
  const open = [...storage.windows.keys()].filter((tenant) => storage.migrationWindowOf(tenant));
  if (!claddingStorageAccepts(caller, storage.mounted, open, acceptStockCli))
    yield "Cladding's storage rejects it";
}

function* violationsOfFissionPod(model: ClusterModel, tenant: Tenant, pod: FissionPod): Generator<string> {
  const manager = pod.role === "builder" ? "buildermgr" : "executor";
  const caller = model.claddingComponents.get(manager);
  const claddingKey =
    caller?.leads && pod.role !== "newdeploy" ? keyUsedBy(caller, pod.object, tenant.name) : undefined;
  if (
    claddingKey &&
    caller?.windows.get(tenant.name)?.closed &&
    caller.keys("fetcher").some((key) => key.equals(claddingKey))
  )
    yield "it is sent a shared key, though its migration window has closed";
  // Restored pods, and pods in a forced migration window, may fail until they are replaced. Only the check
  // above applies to them.
  if (pod.isRestored || model.migrationWindowOf(tenant)?.closed === "forced") return;

  const key = keyOfFissionPod(pod, "fetcher");
  if (!key) {
    yield "it has no key, and so is open to anyone or cannot start";
    return;
  }
  if (claddingKey && !accepts([key], [claddingKey])) yield `it rejects Cladding's ${manager}`;
  if (model.fissionComponents.has(manager) && pod.env.hasOwnKeys !== (model.setting.from === "1.27 dynamic"))
    yield `it rejects Fission's ${manager}`;
  const named = pod.env.hasOwnKeys ? tenant.name : undefined;
  yield* storageRejections(model, tenant, [keyOfFissionPod(pod, "storagesvc"), undefined, named]);
}

function* violationsOfCladdingPod(model: ClusterModel, tenant: Tenant, pod: CladdingPod): Generator<string> {
  const keys = keysMountedIn(pod);
  if (keys("fetcher").length === 0) {
    yield "it has no key";
    return;
  }
  const executor = model.claddingComponents.get("executor");
  const key = executor?.leads ? keyUsedBy(executor, pod.object, tenant.name) : undefined;
  if (key && !accepts(keys("fetcher"), [key])) yield "it rejects Cladding's executor";
  yield* storageRejections(model, tenant, [keys("storagesvc")[0], tenant.name]);
}

export function* violationsOf(model: ClusterModel): Generator<string> {
  if (model.claddingComponents.get("router")?.isReady && model.fissionComponents.has("executor"))
    yield "Fission's executor can reap the pods that Cladding's router uses";
  const serving = [...model.claddingComponents.values()].find(
    ({ name, isReady }) => isReady && name !== "tenantcontroller",
  );

  for (const tenant of model.tenants) {
    if (serving && !tenant.isProvisioned) yield `Cladding's ${serving.name} has no rights in ${tenant.name}`;
    if (tenant.windows.some(({ closed }) => closed) && !model.migrationWindowOf(tenant)?.closed)
      yield `the migration window of ${tenant.name} has opened again`;
    for (const pod of tenant.fissionPods)
      for (const violation of violationsOfFissionPod(model, tenant, pod))
        yield `Fission's ${tenant.name}/${pod.object.metadata.name}: ${violation}`;
    for (const pod of tenant.claddingPods)
      for (const violation of violationsOfCladdingPod(model, tenant, pod))
        yield `Cladding's ${tenant.name}/${pod.object.metadata.name}: ${violation}`;
  }
}
