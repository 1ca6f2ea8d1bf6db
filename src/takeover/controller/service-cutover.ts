/**
 * Points the Services of the router and of storage at Cladding's pods only, while Fission's pods also run. Fission's
 * servers stop listening at SIGTERM, before kube-proxy has removed them, so requests sent to them would fail.
 */

import type { Pod } from "kubernetes-types/core/v1.js";
import { isFissionComponent } from "../../api/fission-compat.ts";
import { Label } from "../../api/names.ts";
import { STORAGE_SERVICE } from "../../api/protocol.ts";
import { SECOND, withDeadline } from "../../base/time.ts";
import { Controller, watch, watchSync, type ReconcileResult } from "../../kube/controller.ts";
import { Informer } from "../../kube/informer.ts";
import { DaemonSets, Deployments, Pods, Services } from "../../kube/kinds.ts";
import { clusterRef, selector } from "../../kube/objects.ts";
import { CLADDING_POD_LABELS } from "../objects.ts";
import { isReadyCladdingPod, podsOf } from "../preconditions.ts";
import type { TakeoverContext } from "../runtime/fission-state.ts";

/** The Services of each component that is cut over. */
const SERVICES_OF = { router: ["router", "router-internal"], storagesvc: [STORAGE_SERVICE] };
type Server = keyof typeof SERVICES_OF;
const SERVERS = Object.keys(SERVICES_OF) as Server[];

/** How long a pod must be ready before the cutover. This process can see it before the EndpointSlice controller does. */
const MIN_READY_MS = SECOND;

/** How often to poll. A rollback changes the Services and workloads, and the tenant controller may not watch them. */
const POLL_INTERVAL_MS = SECOND / 2;

/** The state of one component's rollout from Fission to Cladding. */
interface RolloutState {
  /** For how long Cladding has had a ready pod without a break. Absent if it has none. */
  claddingReadyForMs: number | undefined;
  fissionRuns: boolean;
  /** Whether the Deployment or DaemonSet has Cladding's pod template. It does not during a rollback. */
  hasCladdingTemplate: boolean;
}

/** Returns whether the component's Services should select only Cladding's pods. `isCutOver` says if they do now. */
export function shouldCutOver(
  { claddingReadyForMs, fissionRuns, hasCladdingTemplate }: RolloutState,
  isCutOver: boolean,
): boolean {
  if (claddingReadyForMs === undefined || !fissionRuns || !hasCladdingTemplate) return false;
  return isCutOver || claddingReadyForMs >= MIN_READY_MS;
}

/** Runs in every replica, so that a cutover never waits for a Lease. Outside a takeover, it makes no API request. */
export class ServiceCutover {
  readonly #context: TakeoverContext;
  readonly #claddingPods: Informer<Pod>;
  readonly #readySince = new Map<Server, number>();
  #hasSeenTakeover = false;

  constructor(context: TakeoverContext) {
    const { kube, log, signal, fission, controlPlane } = context;
    const labelSelector = `${Label.component} in (${SERVERS.join()}),${selector(CLADDING_POD_LABELS)}`;
    const pods = new Informer({ kube, log, signal, kind: Pods, scope: { labelSelector } });
    this.#context = context;
    this.#claddingPods = pods;

    // Readiness is tracked on each event and not in `reconcile`, which could miss a short break.
    pods.onChange(() => this.#trackReadiness());
    pods.onSyncChange(() => this.#trackReadiness());
    const allServers = () => (this.#hasSeenTakeover ? SERVERS.map(clusterRef) : []);
    new Controller(context, {
      name: "service-cutover",
      watches: [
        watch(pods, allServers),
        watchSync(pods, allServers),
        (onEvent) => fission.onComponentChange(() => onEvent(allServers)),
      ],
      hasSynced: () => !pods.isListing(controlPlane),
      reconcile: (request) => this.#reconcile(request.ref.name as Server, request.signal),
    }).start(signal);

    fission.takeovers.onChange(() => {
      this.#hasSeenTakeover ||= fission.isInProgress;
      pods.setOpen(controlPlane, fission.isInProgress);
    });
  }

  /** Reconciles once more. If a rollback is stopping this process, nothing else would restore the selectors. */
  async stop(): Promise<void> {
    const { log, controlPlane } = this.#context;
    if (!this.#hasSeenTakeover || this.#claddingPods.isListing(controlPlane)) return;
    await withDeadline(5 * SECOND, undefined, (signal) =>
      Promise.all(SERVERS.map((server) => this.#reconcile(server, signal))),
    ).catch((error: unknown) => log.warn("could not check the Services' selectors", { error }));
  }

  #trackReadiness(): void {
    for (const server of SERVERS) {
      if (!podsOf(server, this.#claddingPods.all()).some(isReadyCladdingPod)) this.#readySince.delete(server);
      else if (!this.#readySince.has(server)) this.#readySince.set(server, performance.now());
    }
  }

  async #reconcile(server: Server, signal: AbortSignal): Promise<ReconcileResult> {
    const { kube, log, fission, controlPlane: namespace } = this.#context;
    const bothRun = this.#readySince.has(server) && fission.running(server).length > 0;
    const hasCladdingTemplate = bothRun && (await this.#hasCladdingTemplate(server, signal));

    for (const ref of SERVICES_OF[server].map((name) => ({ namespace, name }))) {
      const service = await kube.get(Services, ref, { signal });
      if (!service?.spec?.selector) continue;
      const since = this.#readySince.get(server);
      const rollout = {
        claddingReadyForMs: since === undefined ? undefined : performance.now() - since,
        fissionRuns: fission.running(server).length > 0,
        hasCladdingTemplate,
      };
      const isCutOver = service.spec.selector[Label.name] === CLADDING_POD_LABELS[Label.name];
      if (shouldCutOver(rollout, isCutOver) === isCutOver) continue;

      const { resourceVersion } = service.metadata;
      const spec = { selector: isCutOver ? { [Label.name]: null } : CLADDING_POD_LABELS };
      await kube.patch(Services, ref, { metadata: { resourceVersion }, spec }, { signal });
      log.info(`a Service selects ${isCutOver ? "all its pods again" : "only Cladding's pods"}`, ref);
    }
    return bothRun ? { requeueAfterMs: POLL_INTERVAL_MS } : undefined;
  }

  async #hasCladdingTemplate(name: Server, signal: AbortSignal): Promise<boolean> {
    const { kube, controlPlane: namespace } = this.#context;
    const workloads = await Promise.all([
      kube.get(Deployments, { namespace, name }, { signal }),
      kube.get(DaemonSets, { namespace, name }, { signal }),
    ]);
    const templates = workloads.flatMap((workload) => workload?.spec?.template ?? []);
    return templates.length > 0 && !templates.some(isFissionComponent);
  }
}
