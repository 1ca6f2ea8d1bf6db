/**
 * Fission's servers stop listening at SIGTERM, before kube-proxy has dropped them. So while they and ours both run,
 * their Services select ours alone.
 */
import type { Pod } from "kubernetes-types/core/v1.js";
import { Label } from "../../api/names.ts";
import { STORAGE_SERVICE } from "../../api/protocol.ts";
import { isFissionComponent } from "../../api/fission-compat.ts";
import { SECOND, withDeadline } from "../../base/time.ts";
import { Informer } from "../../kube/informer.ts";
import { DaemonSets, Deployments, Pods, Services } from "../../kube/kinds.ts";
import { clusterRef } from "../../kube/objects.ts";
import { WorkQueue, type Reconciler } from "../../kube/work-queue.ts";
import type { TakeoverContext } from "../runtime/fission-state.ts";
import { isOursAndReady, podsOf } from "../preconditions.ts";

const SERVICES_OF = { router: ["router", "router-internal"], storagesvc: [STORAGE_SERVICE] };
type Server = keyof typeof SERVICES_OF;
const SERVERS = Object.keys(SERVICES_OF) as Server[];

/** We can hear of a ready pod before the EndpointSlice controller does. */
const SETTLE_MS = SECOND;

/** We may not watch the Services or the workloads, and a rollback changes both. */
const RECHECK_MS = SECOND / 2;

export interface Overlap {
  /** For how long some pod of ours has been ready without a break. Absent if none is. */
  oursReadyForMs: number | undefined;
  fissionRuns: boolean;
  isTemplateOurs: boolean;
}

export function selectsOursAlone(
  { oursReadyForMs, fissionRuns, isTemplateOurs }: Overlap,
  doesAlready: boolean,
): boolean {
  if (oursReadyForMs === undefined || !fissionRuns || !isTemplateOurs) return false;
  return doesAlready || oursReadyForMs >= SETTLE_MS;
}

/** Every replica runs one, so that none of this waits for a Lease. It asks for nothing outside a takeover. */
export class Cutover {
  readonly #context: TakeoverContext;
  readonly #ours: Informer<Pod>;
  readonly #readySince = new Map<Server, number>();
  #hasRun = false;

  constructor(context: TakeoverContext) {
    const { kube, log, signal, fission, controlPlane } = context;
    const scope = { labelSelector: `${Label.component} in (${SERVERS.join()}),${Label.name}=cladding` };
    this.#context = context;
    this.#ours = new Informer({ kube, log, signal, kind: Pods, scope });

    const queue = new WorkQueue({ reconcile: this.#reconcile, log });
    const reconsider = () => {
      for (const server of SERVERS) {
        if (!podsOf(server, this.#ours.all()).some(isOursAndReady)) this.#readySince.delete(server);
        else if (!this.#readySince.has(server)) this.#readySince.set(server, performance.now());
        if (this.#hasRun) queue.add(clusterRef(server));
      }
    };
    queue.run(signal, []);
    this.#ours.onChange(reconsider);
    this.#ours.onSyncChange(reconsider);
    fission.onComponentChange(reconsider);
    fission.takeovers.onChange(() => {
      const isUnderWay = fission.takeover !== undefined && !fission.takeover.finishedAt;
      this.#hasRun ||= isUnderWay;
      this.#ours.setOpen(controlPlane, isUnderWay);
    });
  }

  /** A last look, since it may be a rollback that stops us, and nobody would widen the Services afterwards. */
  async stop(): Promise<void> {
    if (!this.#hasRun) return;
    await withDeadline(5 * SECOND, undefined, (signal) =>
      Promise.all(SERVERS.map((server) => this.#reconcile(clusterRef(server), signal))),
    ).catch((error: unknown) => this.#context.log.warn("could not check the Services' selectors", { error }));
  }

  readonly #reconcile: Reconciler = async ({ name }, signal) => {
    const { kube, log, fission, controlPlane: namespace } = this.#context;
    if (this.#ours.isListing(namespace)) return undefined;
    const server = name as Server;
    const mayOverlap = this.#readySince.has(server) && fission.running(server).length > 0;
    const isTemplateOurs = mayOverlap && (await this.#isTemplateOurs(server, signal));

    for (const ref of SERVICES_OF[server].map((service) => ({ namespace, name: service }))) {
      const service = await kube.get(Services, ref, { signal });
      if (!service?.spec?.selector) continue;
      const since = this.#readySince.get(server);
      const overlap = {
        oursReadyForMs: since === undefined ? undefined : performance.now() - since,
        fissionRuns: fission.running(server).length > 0,
        isTemplateOurs,
      };
      const isNarrow = service.spec.selector[Label.name] === "cladding";
      if (selectsOursAlone(overlap, isNarrow) === isNarrow) continue;

      const { resourceVersion } = service.metadata;
      const selector = { [Label.name]: isNarrow ? null : "cladding" };
      await kube.patch(Services, ref, { metadata: { resourceVersion }, spec: { selector } }, { signal });
      log.info(isNarrow ? "a Service selects all its pods again" : "a Service selects our pods alone", ref);
    }
    return mayOverlap ? { requeueAfterMs: RECHECK_MS } : undefined;
  };

  async #isTemplateOurs(name: Server, signal: AbortSignal): Promise<boolean> {
    const { kube, controlPlane: namespace } = this.#context;
    const workloads = await Promise.all([
      kube.get(Deployments, { namespace, name }, { signal }),
      kube.get(DaemonSets, { namespace, name }, { signal }),
    ]);
    const templates = workloads.flatMap((workload) => workload?.spec?.template ?? []);
    return templates.length > 0 && !templates.some(isFissionComponent);
  }
}
