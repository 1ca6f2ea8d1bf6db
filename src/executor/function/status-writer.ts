import { packageNameOf } from "../../api/defaults.ts";
import { withIgnored } from "../../api/ignored-fields.ts";
import { Functions, type Fn } from "../../api/kinds.ts";
import { Annotation } from "../../api/names.ts";
import { ignoreStatus, type KubeClient } from "../../kube/client.ts";
import { writeStatus, type ConditionState } from "../../kube/conditions.ts";
import { namespaceOf, refOf, type Stored } from "../../kube/objects.ts";
import { WriteRate } from "../../kube/write-rate.ts";
import type { Inventory } from "../cache/informers.ts";
import { keepLoaded, ownCopy } from "./last-loaded.ts";
import { loadRequestOf } from "./load-tracker.ts";
import { SYNCING } from "./resolve.ts";
import { namingQuota } from "../scaling/resource-quota.ts";
import { rightOfWay } from "./status-debounce.ts";
import type { Situation } from "./observe.ts";
import { ignoredOf } from "../cache/transforms.ts";
import { loadedVerdict, readyVerdict, type Findings } from "./conditions.ts";

/** Writes a Function's status, or says how long that has to wait. `refusal` is of one of its objects. */
export type Reporter = (
  fn: Stored<Fn>,
  situation: Situation,
  findings: Findings & { refusal?: ConditionState },
  signal: AbortSignal,
) => Promise<number | undefined>;

export function reporter(kube: KubeClient, inventory: Inventory): Reporter {
  const { tenants } = inventory;
  const rate = new WriteRate();
  const waitOf = rightOfWay(inventory.functions);

  return async (fn, situation, findings, signal) => {
    const { plan, obstacle, serving, isLoaded, isToLoad } = situation;
    if (!tenants.hasRoleBindings(namespaceOf(fn)) || obstacle === SYNCING) return undefined;
    // Before the status, so that whoever has seen `Loaded` can overwrite the Package.
    const notKept = isLoaded && plan?.env ? await keepLoaded(kube, inventory, plan, signal) : undefined;
    await ownCopy(kube, inventory, fn, signal);
    const Ready = withIgnored(
      namingQuota(findings.refusal) ?? readyVerdict(fn, situation, findings),
      ignoredOf(fn),
    );
    const waitMs = waitOf(fn, [Ready.reason, plan?.revision, serving.length > 0]);
    // A tenant that leaves may soon have taken our rights with it.
    if (waitMs > 0 && tenants.phaseOf(namespaceOf(fn)) === "active") return waitMs;

    const verdicts = {
      Ready,
      ...(plan && { Loaded: loadedVerdict(fn, situation, { ...findings, notKept }) }),
    };
    const written = await writeStatus({ kube, kind: Functions, signal, rate }, fn, verdicts, {
      revision: plan?.revision,
    });
    if (plan && !isToLoad && loadRequestOf(fn) !== undefined && !awaitsBuild(fn, inventory)) {
      const { resourceVersion } = (written ?? fn).metadata;
      const metadata = { resourceVersion, annotations: { [Annotation.loadRequested]: null } };
      await kube.patch(Functions, refOf(fn), { metadata }, { signal }).catch(ignoreStatus(404));
    }
    return undefined;
  };
}

/** Until a build ends, the Package holds the earlier code, and a request is for the code that is being built. */
function awaitsBuild(fn: Stored<Fn>, { packages }: Inventory): boolean {
  const pkg = packages.get({ namespace: namespaceOf(fn), name: packageNameOf(fn) });
  return ["pending", "running"].includes(pkg?.status?.buildstatus ?? "");
}
