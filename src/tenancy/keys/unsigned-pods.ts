/**
 * Finds the function and builder pods that accept unsigned requests. A fetcher is judged by its pod spec. A
 * builder must be asked, because its image may be too old to verify signatures.
 */

import type { Pod } from "kubernetes-types/core/v1.js";
import { isKeyless, KEYS_PATH, type TenantPods } from "../../api/key-rotation.ts";
import { FETCHER_CONTAINER, Port } from "../../api/names.ts";
import { isFissionPod } from "../../api/fission-compat.ts";
import { Deployments } from "../../kube/kinds.ts";
import { isDeleting, keyOf, namespaceOf, refOf, type Stored } from "../../kube/objects.ts";
import { parseKeyReport, type ClusterKeyProbe } from "./key-probe.ts";
import { hasFetcher, isBuilder, type TenantReader } from "./stale-holders.ts";

type AuditProbe = TenantReader & Pick<ClusterKeyProbe, "workloadsIn" | "request">;

/**
 * Fission's fetcher verifies signatures if either variable has a value. Its Secret references are optional.
 */
const FISSION_FETCHER_KEYS = ["FISSION_INTERNAL_AUTH_SECRET", "FISSION_FETCHER_KEY"];

export class UnsignedPodAudit {
  readonly #probe: AuditProbe;
  /**
   * By tenant, then by pod and containers. A container is asked only once, because it may log each rejection.
   */
  readonly #results = new Map<string, Map<string, boolean>>();
  readonly #counts = new Map<string, number>();

  constructor(probe: AuditProbe) {
    this.#probe = probe;
  }

  /** Returns each tenant's count from its last audit. Tenants with a count of zero are left out. */
  counts(): [tenant: string, number][] {
    return [...this.#counts];
  }

  /** Audits the tenant's running pods, and updates its count. */
  async run(tenant: string): Promise<TenantPods> {
    const lists = await Promise.all(this.#probe.namespacesOf(tenant).map((each) => this.#probe.podsIn(each)));
    const pods = lists.flat().filter((pod) => pod.status?.phase === "Running" && hasFetcher(pod));
    const previous = this.#results.get(tenant);
    const results = new Map<string, boolean>();
    await Promise.all(
      pods.map(async (pod) => {
        const result = previous?.get(podAndContainerIds(pod)) ?? (await this.#acceptsUnsigned(pod));
        if (result !== undefined) results.set(podAndContainerIds(pod), result);
      }),
    );
    const unsigned = pods.filter((pod) => results.get(podAndContainerIds(pod)));

    if (results.size > 0) this.#results.set(tenant, results);
    else this.#results.delete(tenant);
    if (unsigned.length > 0) this.#counts.set(tenant, unsigned.length);
    else this.#counts.delete(tenant);
    return { unsigned: unsigned.map(nameOf), keyless: pods.filter(needsKeys).map(nameOf) };
  }

  /** Returns the Deployments that would create pods without keys, even if they have no pods now. */
  async keylessDeployments(tenant: string): Promise<string[]> {
    const lists = this.#probe.namespacesOf(tenant).map((each) => this.#probe.workloadsIn(Deployments, each));
    return (await Promise.all(lists))
      .flat()
      .filter((deployment) => !isDeleting(deployment) && isKeyless(deployment.spec?.template ?? {}))
      .map((deployment) => `${nameOf(deployment)} (Deployment)`);
  }

  /** Returns `undefined` if the pod's builder did not respond. */
  async #acceptsUnsigned(pod: Stored<Pod>): Promise<boolean | undefined> {
    const results = await Promise.all([
      isFissionPod(pod) ? this.#lacksFissionKey(pod) : isKeyless(pod),
      isBuilder(pod) && this.#builderAcceptsUnsigned(pod),
    ]);
    return results.includes(true) || (results.includes(undefined) ? undefined : false);
  }

  async #lacksFissionKey(pod: Stored<Pod>): Promise<boolean> {
    const { env = [] } = pod.spec?.containers.find(({ name }) => name === FETCHER_CONTAINER) ?? {};
    for (const { value, valueFrom } of env.filter(({ name }) => FISSION_FETCHER_KEYS.includes(name))) {
      const { name, key = "" } = valueFrom?.secretKeyRef ?? {};
      if (value || (name && (await this.#probe.secretDataIn(namespaceOf(pod), name))[key])) return false;
    }
    return true;
  }

  /**
   * Fission's builder checks the signature before the path, so any status but 401 means that it accepted the
   * request.
   */
  async #builderAcceptsUnsigned(pod: Stored<Pod>): Promise<boolean | undefined> {
    const response = await this.#probe.request(pod, Port.builder, { target: KEYS_PATH });
    return response && (parseKeyReport(response)?.acceptsUnsigned ?? response.status !== 401);
  }
}

/** A terminating pod needs no keys, because it downloads nothing more. */
function needsKeys(pod: Pod): boolean {
  return isKeyless(pod) && !isDeleting(pod);
}

function podAndContainerIds({ metadata, status }: Stored<Pod>): string {
  return [metadata.uid, ...(status?.containerStatuses ?? []).map(({ containerID }) => containerID)].join();
}

function nameOf(object: Stored): string {
  return keyOf(refOf(object));
}
