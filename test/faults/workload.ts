/**
 * The tenants' activity during the faults. Anything but a warm request may fail temporarily, but no result
 * may be wrong.
 */

import { randomBytes } from "node:crypto";
import { FissionTenants, Packages, TimeTriggers } from "../../src/api/kinds.ts";
import { AUTH_SECRET } from "../../src/api/names.ts";
import { decodeKey } from "../../src/auth/derive.ts";
import { signed } from "../../src/auth/sign.ts";
import { sha256 } from "../../src/base/data.ts";
import { messageOf } from "../../src/base/errors.ts";
import { httpClient } from "../../src/base/http-client.ts";
import { KIB, readLimited } from "../../src/base/streams.ts";
import { linkedAbortController, SECOND, sleepOrAbort } from "../../src/base/time.ts";
import { ignoreStatus } from "../../src/kube/client.ts";
import { Namespaces, Secrets } from "../../src/kube/kinds.ts";
import { clusterRef, secretValue, type Ref } from "../../src/kube/objects.ts";
import * as objects from "../e2e/takeover/objects.ts";
import { upload } from "../e2e/takeover/upload.ts";
import { functionReturning } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { secretsOn } from "../support/secrets.ts";
import type { Harness } from "./harness.ts";

/** All tenants use the same function names, so that a request sent to the wrong tenant is detected. */
export const TENANTS = ["red", "green", "blue"];
/** Its functions share a packed pod. */
export const PACKED_TENANT = "green";
const TEMPORARY_TENANT = "visitor";

/** Older archives are verified and deleted, so that the components' state does not grow. */
const ARCHIVES_KEPT = 12;

const [SOURCE, COPY] = [
  { namespace: "red", name: "source" },
  { namespace: "green", name: "copy" },
];

const ticking = `let ticks = 0;
module.exports = async ({ request }) => ({ status: 200, body: String(request.method === "POST" ? ++ticks : ticks) });`;

export class Workload {
  readonly done = { warmCalls: 0, functions: 0, archives: 0, builds: 0, onboardings: 0, rotations: 0 };
  readonly failedWarmCalls: string[] = [];
  readonly wrongResponses: string[] = [];
  readonly lostArchives: string[] = [];
  /** The errors of the background tasks. A task retries for minutes before it fails. */
  readonly errors: string[] = [];
  readonly #harness: Harness;
  readonly #archives: { ref: Ref; url: string; sum: string }[] = [];
  #running?: { stop: AbortController; ended: Promise<unknown> };
  #routerIsBackAt = 0;
  #serial = 0;

  constructor(harness: Harness) {
    this.#harness = harness;
  }

  async prepare(): Promise<void> {
    const { cluster } = this.#harness;
    const spec = { idletimeout: 86_400, requestsPerPod: 100, concurrency: 1 };
    for (const tenant of TENANTS) {
      await cluster.tenant(tenant);
      const builder = tenant === "blue" ? { image: "ghcr.io/fission/node-builder" } : undefined;
      await cluster.environment(tenant, "node", {
        builder,
        terminationGracePeriod: 2,
        ...(tenant === PACKED_TENANT && { runtime: { name: "node" } }),
      });
      const path = await cluster.deploy(tenant, "warm", functionReturning(`/${tenant}/warm`), { spec });
      await cluster.waitForResponse(path, path);
      await cluster.recordedPods(tenant, "warm");
    }
    await cluster.waitForResponse(await cluster.deploy("green", "ticks", ticking, { spec }), 200);
    await secretsOn(cluster.kube).link(SOURCE, COPY);
    await cluster.kube.create(Namespaces, {
      metadata: { name: TEMPORARY_TENANT, labels: { "fission.io/enabled": "true" } },
    });
  }

  start(): void {
    const stop = linkedAbortController();
    const repeat = async (pauseMs: number, task: () => Promise<unknown>) => {
      for (; !stop.signal.aborted; await sleepOrAbort(pauseMs, stop.signal))
        await task().catch((error: unknown) => this.errors.push(messageOf(error)));
    };
    const ended = Promise.all([
      ...TENANTS.map((tenant) => repeat(20, () => this.#invokeWarm(tenant))),
      repeat(SECOND / 2, () => this.#deployAndRemove()),
      repeat(SECOND / 2, () => this.#store()),
      repeat(SECOND, () => this.#rotate()),
      repeat(3 * SECOND, () => this.#onboardAndOffboard()),
      repeat(5 * SECOND, () => this.#build()),
      repeat(5 * SECOND, () => this.#runTimeTrigger()),
    ]);
    this.#running = { stop, ended };
  }

  /** Waits for each task to finish, which shows that the components it needs have recovered. */
  async stop(): Promise<void> {
    this.#running?.stop.abort();
    await this.#running?.ended;
  }

  async withoutRouter(during: () => Promise<void>): Promise<void> {
    this.#routerIsBackAt = Infinity;
    await during();
    await this.#harness.cluster.waitForResponse("/router-healthz", 200);
    this.#routerIsBackAt = performance.now();
  }

  async checkArchives(keep = 0): Promise<void> {
    for (const { ref, url, sum } of this.#archives.splice(0, this.#archives.length - keep)) {
      if (sha256(await this.#requestStorage("GET", ref.namespace, url)) !== sum) this.lostArchives.push(url);
      this.done.archives++;
      await this.#harness.cluster.kube.delete(Packages, ref);
      await this.#requestStorage("DELETE", ref.namespace, url);
    }
  }

  uploadOf(bytes: number) {
    return this.#upload("red", randomBytes(bytes));
  }

  /** Invokes a function, and checks that it responds with its own path. */
  async #invoke(path: string): Promise<void> {
    const { status, text } = await this.#harness.cluster.call(path);
    if (status !== 200) throw new Error(`${path} answers ${status} ${text}`);
    if (text !== path) this.wrongResponses.push(`${path} was answered by ${text}`);
  }

  async #invokeWarm(tenant: string): Promise<void> {
    const sentAt = performance.now();
    await this.#invoke(`/${tenant}/warm`).then(
      () => this.done.warmCalls++,
      (error: unknown) =>
        sentAt > this.#routerIsBackAt &&
        this.failedWarmCalls.push(`${new Date().toISOString()} ${messageOf(error)}`),
    );
  }

  async #deployAndRemove(): Promise<void> {
    const { kube } = this.#harness.cluster;
    const { functions } = this.done;
    const name = `brief-${Math.floor(functions / TENANTS.length)}`;
    const ref = { namespace: TENANTS[functions % TENANTS.length]!, name };
    const zip = await objects.zipOf(functionReturning(objects.pathOf(ref)));
    const deployment = await eventually(() => this.#upload(ref.namespace, zip));
    await objects.createPackage(kube, ref, { deployment });
    await this.#serveOnce(ref);
    await this.#requestStorage("DELETE", ref.namespace, deployment.url);
    this.done.functions++;
  }

  async #build(): Promise<void> {
    const ref = { namespace: "blue", name: `built-${++this.#serial}` };
    const source = objects.literal(await objects.zipOf(functionReturning(objects.pathOf(ref))));
    await objects.createPackage(this.#harness.cluster.kube, ref, { source });
    await this.#serveOnce(ref);
    this.done.builds++;
  }

  async #serveOnce(ref: Ref): Promise<void> {
    const { kube } = this.#harness.cluster;
    await objects.createFunction(kube, ref, objects.fromZip(ref));
    await objects.createRoute(kube, ref);
    await eventually(() => this.#invoke(objects.pathOf(ref))).finally(() => objects.deleteAll(kube, ref));
  }

  async #store(): Promise<void> {
    const ref = { namespace: TENANTS[++this.#serial % TENANTS.length]!, name: `kept-${this.#serial}` };
    const content = randomBytes(200 * KIB);
    const deployment = await eventually(() => this.#upload(ref.namespace, content));
    this.#archives.push({ ref, url: deployment.url, sum: sha256(content) });
    await objects.createPackage(this.#harness.cluster.kube, ref, { deployment });
    await this.checkArchives(Math.min(ARCHIVES_KEPT, this.#archives.length));
  }

  async #rotate(): Promise<void> {
    const { rotate, arrives } = secretsOn(this.#harness.cluster.kube);
    const password = `${++this.#serial}`;
    await rotate(SOURCE, password);
    await arrives(COPY, password);
    this.done.rotations++;
  }

  async #onboardAndOffboard(): Promise<void> {
    const { cluster } = this.#harness;
    const ref = clusterRef(TEMPORARY_TENANT);
    await cluster.kube
      .create(FissionTenants, { metadata: { name: TEMPORARY_TENANT }, spec: { namespace: TEMPORARY_TENANT } })
      .catch(ignoreStatus(409));
    await cluster.waitForReason(FissionTenants, ref, "Onboarded");
    await cluster.dropTenant(TEMPORARY_TENANT);
    await eventually(async () => {
      if (await cluster.kube.get(FissionTenants, ref)) throw new Error("the visitor is still a tenant");
    });
    this.done.onboardings++;
  }

  async #runTimeTrigger(): Promise<void> {
    const { cluster } = this.#harness;
    const metadata = { namespace: "green", name: `timer-${++this.#serial}` };
    const { text: before } = await cluster.waitForResponse("/green/ticks", 200);
    const spec = { cron: "@every 1s", functionref: { type: "name", name: "ticks" } } as const;
    await cluster.kube.create(TimeTriggers, { metadata, spec });
    await eventually(async () => {
      if (!(Number((await cluster.call("/green/ticks")).text) > Number(before))) throw new Error("no tick");
    });
    await cluster.kube.delete(TimeTriggers, metadata);
  }

  async #signerOf(namespace: string) {
    const secret = await this.#harness.cluster.kube.get(Secrets, { namespace, name: AUTH_SECRET });
    return { key: decodeKey(secretValue(secret, "storageKey")!), namespace };
  }

  async #upload(tenant: string, content: Buffer) {
    const storage = { origin: this.#harness.summary.storage, controlPlane: "cladding" };
    return upload(storage, await this.#signerOf(tenant), content);
  }

  /** Sends a request to the storage service, and retries until the status is 200 or 404. */
  #requestStorage(method: string, tenant: string, url: string): Promise<Buffer> {
    const { pathname, search } = new URL(url);
    return eventually(async () => {
      const request = signed(await this.#signerOf(tenant), { method, target: pathname + search });
      const response = await httpClient(this.#harness.summary.storage)(request);
      const body = await readLimited(response.body);
      if (![200, 404].includes(response.status)) throw new Error(`storage answers ${response.status}`);
      return body;
    });
  }
}
