/** What must hold after every event. Requests are signed and verified by the product's own code. */
import type { IncomingMessage } from "node:http";
import { deriveKey } from "../../../src/auth/keys.ts";
import { NAMESPACE_HEADER, signed, type Signer } from "../../../src/auth/sign.ts";
import { Verification } from "../../../src/auth/verify.ts";
import { HttpError } from "../../../src/base/http-server.ts";
import type { KubeObject } from "../../../src/kube/objects.ts";
import { authenticate } from "../../../src/storage/access.ts";
import { keyExpectedBy } from "../../../src/tenancy/predecessor.ts";
import {
  FISSIONS_MASTER,
  keyOfOldPod,
  keysMountedIn,
  type OldPod,
  type OurPod,
  type Process,
  type Tenant,
  type World,
} from "./world.ts";

function requestBy(signer: Signer, headers: Record<string, string> = {}): IncomingMessage {
  return {
    method: "GET",
    url: "/",
    headers: signed(signer, { target: "/", headers }).headers,
  } as IncomingMessage;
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

const isSignedWith = (keys: Buffer[], request: IncomingMessage) =>
  passes(() => new Verification(request).match(keys.map((key) => ({ key }))));

function keyUsedBy(caller: Process, pod: KubeObject, tenant: string): Buffer | undefined {
  return keyExpectedBy(pod, { service: "fetcher", tenant, window: caller.windowOf(tenant) }, caller.keys);
}

/** While both run, a request can reach either. */
function* storageRefusals(world: World, { name }: Tenant, request: IncomingMessage): Generator<string> {
  const fissionsKeys = [undefined, ...(world.setting.from === "1.26" ? [] : [name])].map((namespace) =>
    deriveKey(FISSIONS_MASTER, "storagesvc", namespace),
  );
  if (world.fissions.has("storagesvc") && !isSignedWith(fissionsKeys, request))
    yield "Fission's storage refuses it";

  const storage = world.ours.get("storagesvc");
  if (!storage?.isReady) return;
  const policy = {
    keys: storage.keys,
    acceptStockCli: world.setting.acceptStockCli,
    fission: {
      windowOf: (tenant: string) => storage.windowOf(tenant),
      windows: { tenants: () => [...storage.windows.keys()] },
    },
    isTenant: () => true,
    inherits: () => false,
    isGranted: () => Promise.resolve(false),
    onBadSignature: () => undefined,
  };
  if (!passes(() => authenticate(request, policy).caller())) yield "our storage refuses it";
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
  // Forcing gives up on them. They are replaced, and meanwhile only the above is promised.
  if (pod.isRestored || world.windowOf(tenant)?.closed === "forced") return;

  const key = keyOfOldPod(pod, "fetcher");
  if (!key) {
    yield "it has no key, and so is open to anyone or cannot start";
    return;
  }
  if (ourKey && !isSignedWith([key], requestBy({ key: ourKey }))) yield `it refuses our ${keeper}`;
  if (world.fissions.has(keeper) && pod.env.hasOwnKeys !== (world.setting.from === "1.27 dynamic"))
    yield `it refuses Fission's ${keeper}`;
  const headers: Record<string, string> = pod.env.hasOwnKeys ? { [NAMESPACE_HEADER]: tenant.name } : {};
  yield* storageRefusals(world, tenant, requestBy({ key: keyOfOldPod(pod, "storagesvc") }, headers));
}

function* flawsOfOurPod(world: World, tenant: Tenant, pod: OurPod): Generator<string> {
  const keys = keysMountedIn(pod);
  if (keys("fetcher").length === 0) {
    yield "it has no key";
    return;
  }
  const executor = world.ours.get("executor");
  const key = executor?.leads ? keyUsedBy(executor, pod.object, tenant.name) : undefined;
  if (key && !isSignedWith(keys("fetcher"), requestBy({ key }))) yield "it refuses our executor";
  yield* storageRefusals(world, tenant, requestBy({ key: keys("storagesvc")[0], namespace: tenant.name }));
}

export function* flawsOf(world: World): Generator<string> {
  if (world.ours.get("router")?.isReady && world.fissions.has("executor"))
    yield "Fission's executor can reap the pods that our router uses";
  const serving = [...world.ours.values()].find(
    ({ name, isReady }) => isReady && name !== "tenantcontroller",
  );

  for (const tenant of world.tenants) {
    if (serving && !tenant.isProvisioned) yield `our ${serving.name} has no rights in ${tenant.name}`;
    if (tenant.windows.some(({ closed }) => closed) && !world.windowOf(tenant)?.closed)
      yield `the window of ${tenant.name} has opened again`;
    for (const pod of tenant.oldPods)
      for (const flaw of flawsOfOldPod(world, tenant, pod))
        yield `Fission's ${tenant.name}/${pod.object.metadata.name}: ${flaw}`;
    for (const pod of tenant.ourPods)
      for (const flaw of flawsOfOurPod(world, tenant, pod))
        yield `our ${tenant.name}/${pod.object.metadata.name}: ${flaw}`;
  }
}
