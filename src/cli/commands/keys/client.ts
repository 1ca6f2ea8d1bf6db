/** What the `keys` commands read: the master's Secret, and the tenant controller's survey. */
import {
  KEY_STATUS_PATH,
  KeyAnnotation,
  stepNamed,
  type KeyStatus,
  type RotationStep,
} from "../../../api/key-rotation.ts";
import { Annotation, AUTH_SECRET } from "../../../api/names.ts";
import { STORAGE_SERVICE } from "../../../api/protocol.ts";
import { masterKeyId } from "../../../auth/key-id.ts";
import { deriveKey, MASTER_ENTRY, OLD_MASTER_ENTRY } from "../../../auth/derive.ts";
import { signed } from "../../../auth/sign.ts";
import { UserError } from "../../../base/errors.ts";
import { isSuccess, textOf } from "../../../base/http-client.ts";
import { MIB } from "../../../base/streams.ts";
import { MINUTE, withDeadline } from "../../../base/time.ts";
import { withQuery, type KubeClient } from "../../../kube/client.ts";
import { Secrets, Services } from "../../../kube/kinds.ts";
import { refOf, secretValue, type Ref } from "../../../kube/objects.ts";
import { reachController } from "../../client/discovery.ts";

export interface Master {
  ref: Ref;
  resourceVersion: string;
  /** Whoever else writes the Secret would put the old key back, so we rotate only a `generated` one. */
  source: "generated" | "internalAuth.secret" | "internalAuth.existingSecret";
  isImmutable: boolean;
  /** That of `secret`, and then that of `oldSecret` if it is there. */
  fingerprints: [string, ...string[]];
  step: RotationStep | undefined;
  /** Signs a call to the tenant controller. */
  key: Buffer;
}

/** `undefined` if there has never been one, as with internal authentication off. */
export async function readMaster(kube: KubeClient, namespace: string): Promise<Master | undefined> {
  const { annotations = {} } =
    (await kube.get(Services, { namespace, name: STORAGE_SERVICE }))?.metadata ?? {};
  const name = annotations[Annotation.masterSecret] ?? AUTH_SECRET;
  const secret = await kube.get(Secrets, { namespace, name });
  const [current, other] = [MASTER_ENTRY, OLD_MASTER_ENTRY].map((entry) => secretValue(secret, entry));
  if (!secret || !current) return undefined;
  const given = annotations[KeyAnnotation.masterSource];
  return {
    ref: refOf(secret),
    resourceVersion: secret.metadata.resourceVersion,
    source:
      given === "values"
        ? "internalAuth.secret"
        : given === "existingSecret" || name !== AUTH_SECRET
          ? "internalAuth.existingSecret"
          : "generated",
    isImmutable: secret.immutable ?? false,
    fingerprints: [masterKeyId(current), ...(other ? [masterKeyId(other)] : [])],
    step: stepNamed(secret.metadata.annotations?.[KeyAnnotation.rotation]),
    key: deriveKey(current, "executor"),
  };
}

export async function askKeyStatus(
  { kube, controlPlane }: { kube: KubeClient; controlPlane: string },
  master: Master | undefined,
  tenant?: string,
): Promise<KeyStatus> {
  const controller = await reachController(kube, controlPlane);
  const target = withQuery(KEY_STATUS_PATH, { tenant });
  return withDeadline(5 * MINUTE, undefined, async (signal) => {
    const answer = await controller(signed({ key: master?.key }, { target, signal }));
    const text = await textOf(answer, 64 * MIB);
    if (isSuccess(answer)) return JSON.parse(text) as KeyStatus;
    const causes: Record<number, string> = {
      401: `${text} A master that was changed by hand takes up to 90 s to reach it.`,
      403: "That takes the right to services/proxy on the Service tenantcontroller.",
      404: "Its release is earlier than this command's. Upgrade the chart.",
    };
    const cause = causes[answer.status] ?? `See "kubectl get pods -n ${controlPlane}".`;
    throw new UserError(`The tenant controller has not said who holds the keys (${answer.status}). ${cause}`);
  });
}
