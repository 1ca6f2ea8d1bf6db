import { FIRST_EPOCH, type KeyStatus } from "../../api/key-rotation.ts";
import { componentKeyIds, tenantKeyringFromMaster, type MasterKeyring } from "../../auth/keyring.ts";
import { jitter, MINUTE, SECOND, sleepOrAbort } from "../../base/time.ts";
import { createLimiter } from "../../base/limiter.ts";
import { clusterRef } from "../../kube/objects.ts";
import { WorkQueue } from "../../kube/work-queue.ts";
import type { KeyedContext } from "../../component/context.ts";
import { Census } from "./unsigned-pods.ts";
import { Rotator } from "./rotator.ts";
import { ClusterStage, type Surroundings } from "./rotation-store.ts";
import { areSame, componentHoldouts, tenantHoldouts } from "./stale-holders.ts";

const PASS_MS = SECOND / 2;

/** Pods are not watched, which would cost every idle tenant a watch. They are counted this often. */
const COUNT_MS = 10 * MINUTE;
const RECOUNT_MS = MINUTE / 2;

/** The tenant controller's part in the keys: it rotates them, and says who holds them. */
export class Keeper {
  readonly #context: KeyedContext;
  readonly #stage: ClusterStage;
  readonly #census: Census;
  readonly #counting: WorkQueue;
  readonly #reprovision: () => void;
  #leaderSignal = AbortSignal.abort();

  /** `reprovision` is called when the mounted master has changed, of which no watch tells. */
  constructor(context: KeyedContext, surroundings: Surroundings, reprovision: () => void) {
    const { log, metrics, fission } = context;
    const { directory } = surroundings;
    this.#context = context;
    this.#stage = new ClusterStage(context, surroundings);
    this.#census = new Census(this.#stage);
    this.#reprovision = reprovision;

    this.#counting = new WorkQueue({
      log,
      reconcile: async ({ name }) => {
        const { unsigned } = await this.#census.take(name);
        if (!directory.claiming.has(name)) return undefined;
        const mayChange = unsigned.length > 0 || fission.migrationWindowOf(name) !== undefined;
        return { requeueAfterMs: jitter(mayChange ? RECOUNT_MS : COUNT_MS) };
      },
    });
    directory.tenants.onChange(({ object, previous, deleted }) => {
      if (deleted || object.status?.functionNamespace !== previous?.status?.functionNamespace)
        this.#counting.add(clusterRef(object.spec.namespace));
    });
    fission.windows.onChange((tenant) => this.#counting.add(clusterRef(tenant)));
    metrics.gauge(
      "cladding_pods_accepting_unsigned",
      "Function and builder pods that accept requests with no signature.",
      () =>
        this.#leaderSignal.aborted ? [] : this.#census.counts().map(([tenant, count]) => [{ tenant }, count]),
      ["tenant"],
    );
  }

  onStartedLeading(leaderSignal: AbortSignal): void {
    const { keys } = this.#context;
    this.#leaderSignal = leaderSignal;
    this.#counting.run(leaderSignal, this.#stage.tenants().map(clusterRef));
    if (keys) void this.#rotate(keys, leaderSignal);
  }

  /** From a fresh look, so any replica can give it. */
  async status(only: string | undefined): Promise<KeyStatus> {
    const { keys } = this.#context;
    const stage = this.#stage;
    const masters = keys ? componentKeyIds(keys) : [];
    const limiter = createLimiter(8);
    const look = async (name: string) => {
      const state = stage.epochOf(name) ?? FIRST_EPOCH;
      const { unsigned, keyless } = await this.#census.take(name);
      keyless.push(...(await this.#census.keylessDeployments(name)));
      const holdouts = [
        ...(keys && state.step ? await componentHoldouts(stage, componentKeyIds(keys, name), name) : []),
        ...(keys ? await tenantHoldouts(stage, name, tenantKeyringFromMaster(keys, name)) : []),
      ];
      return { tenant: { name, ...state, unsigned, keyless }, holdouts };
    };
    const names = stage.tenants().filter((name) => only === undefined || name === only);
    const looks = await Promise.all(names.map((name) => limiter(() => look(name))));
    return {
      authentication: !keys ? "off" : keys("executor").acceptsUnsigned ? "accepting unsigned" : "on",
      masters,
      holdouts: [
        ...(keys ? await componentHoldouts(stage, masters) : []),
        ...looks.flatMap(({ holdouts }) => holdouts),
      ],
      tenants: looks.map(({ tenant }) => tenant),
    };
  }

  async #rotate(keys: MasterKeyring, leaderSignal: AbortSignal): Promise<void> {
    const { log } = this.#context;
    const rotator = new Rotator(this.#stage, keys, log);
    let masters = componentKeyIds(keys);
    while (!leaderSignal.aborted) {
      const before = masters;
      if (!areSame(before, (masters = componentKeyIds(keys)))) this.#reprovision();
      try {
        if (this.#stage.isSynced) await rotator.pass();
      } catch (error) {
        if (!leaderSignal.aborted) log.warn("a rotation is held up; retrying", { error });
        await sleepOrAbort(5 * PASS_MS, leaderSignal);
      }
      await sleepOrAbort(PASS_MS, leaderSignal);
    }
  }
}
