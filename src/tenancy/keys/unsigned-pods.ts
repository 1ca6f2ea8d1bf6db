import type { Pod } from "kubernetes-types/core/v1.js";
import { isKeyless, KEYS_PATH, type TenantPods } from "../../api/key-rotation.ts";
import { FETCHER_CONTAINER, Port } from "../../api/names.ts";
import { BUILD_PATH } from "../../api/protocol.ts";
import { isFissionPod } from "../../api/fission-compat.ts";
import { Deployments } from "../../kube/kinds.ts";
import { isDeleting, keyOf, namespaceOf, refOf, type Stored } from "../../kube/objects.ts";
import { reportIn, type ClusterHolders } from "./key-probe.ts";
import { hasFetcher, isBuilder } from "./stale-holders.ts";

type Source = Pick<ClusterHolders, "namespacesOf" | "podsIn" | "workloadsIn" | "entriesIn" | "call">;

/** Fission's fetcher verifies if either has a value. Its references to them are optional. */
const FISSION_FETCHER_KEYS = ["FISSION_INTERNAL_AUTH_SECRET", "FISSION_FETCHER_KEY"];

/** Counts the pods that accept unsigned requests. A fetcher does what its spec says, but a builder may be of any age. */
export class Census {
  readonly #source: Source;
  /** By tenant, and then by the pod with its containers: each start is asked once, since a refusal may be logged. */
  readonly #answers = new Map<string, Map<string, boolean>>();
  readonly #counts = new Map<string, number>();

  constructor(source: Source) {
    this.#source = source;
  }

  /** As of each tenant's last count. Those with none are left out. */
  counts(): [tenant: string, number][] {
    return [...this.#counts];
  }

  async take(tenant: string): Promise<TenantPods> {
    const lists = await Promise.all(
      this.#source.namespacesOf(tenant).map((each) => this.#source.podsIn(each)),
    );
    const pods = lists.flat().filter((pod) => pod.status?.phase === "Running" && hasFetcher(pod));
    const before = this.#answers.get(tenant);
    const answers = new Map<string, boolean>();
    await Promise.all(
      pods.map(async (pod) => {
        const answer = before?.get(startOf(pod)) ?? (await this.#acceptsUnsigned(pod));
        if (answer !== undefined) answers.set(startOf(pod), answer);
      }),
    );
    const unsigned = pods.filter((pod) => answers.get(startOf(pod)));

    if (answers.size > 0) this.#answers.set(tenant, answers);
    else this.#answers.delete(tenant);
    if (unsigned.length > 0) this.#counts.set(tenant, unsigned.length);
    else this.#counts.delete(tenant);
    return { unsigned: unsigned.map(nameOf), keyless: pods.filter(needsKeys).map(nameOf) };
  }

  /** They would make keyless pods, even if they have none at present. */
  async keylessDeployments(tenant: string): Promise<string[]> {
    const lists = this.#source
      .namespacesOf(tenant)
      .map((each) => this.#source.workloadsIn(Deployments, each));
    return (await Promise.all(lists))
      .flat()
      .filter((deployment) => !isDeleting(deployment) && isKeyless(deployment.spec?.template ?? {}))
      .map((deployment) => `${nameOf(deployment)} (Deployment)`);
  }

  /** `undefined` if it has not said. */
  async #acceptsUnsigned(pod: Stored<Pod>): Promise<boolean | undefined> {
    const answers = await Promise.all([
      isFissionPod(pod) ? this.#lacksFissionsKey(pod) : isKeyless(pod),
      isBuilder(pod) && this.#isBuilderOpen(pod),
    ]);
    return answers.includes(true) || (answers.includes(undefined) ? undefined : false);
  }

  async #lacksFissionsKey(pod: Stored<Pod>): Promise<boolean> {
    const { env = [] } = pod.spec?.containers.find(({ name }) => name === FETCHER_CONTAINER) ?? {};
    for (const { value, valueFrom } of env.filter(({ name }) => FISSION_FETCHER_KEYS.includes(name))) {
      const { name, key = "" } = valueFrom?.secretKeyRef ?? {};
      if (value || (name && (await this.#source.entriesIn(namespaceOf(pod), name))[key])) return false;
    }
    return true;
  }

  /** A stock builder checks the signature before it looks at the path, so any answer but 401 has passed. */
  async #isBuilderOpen(pod: Stored<Pod>): Promise<boolean | undefined> {
    let answer = await this.#source.call(pod, Port.builder, { target: KEYS_PATH });
    // Earlier releases of our builder agent look at the path first. With no body, this builds nothing.
    if (answer?.status === 404)
      answer = await this.#source.call(pod, Port.builder, { method: "POST", target: BUILD_PATH });
    return answer && (reportIn(answer)?.acceptsUnsigned ?? answer.status !== 401);
  }
}

/** A terminating one downloads nothing more. */
function needsKeys(pod: Pod): boolean {
  return isKeyless(pod) && !isDeleting(pod);
}

function startOf({ metadata, status }: Stored<Pod>): string {
  return [metadata.uid, ...(status?.containerStatuses ?? []).map(({ containerID }) => containerID)].join();
}

function nameOf(object: Stored): string {
  return keyOf(refOf(object));
}
