/** Reads the master key's Secret and the tenant controller's key status, for the `clad keys` commands. */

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
import { requestJson } from "../../../base/http-client.ts";
import { MIB } from "../../../base/streams.ts";
import { MINUTE } from "../../../base/time.ts";
import { withQuery, type KubeClient } from "../../../kube/client.ts";
import { Secrets, Services } from "../../../kube/kinds.ts";
import { refOf, secretValue, type Ref } from "../../../kube/objects.ts";
import { connectToController } from "../../client/discovery.ts";
import { withStatusErrors } from "../../client/status-errors.ts";

export interface MasterKey {
  ref: Ref;
  resourceVersion: string;
  /**
   * Where the key comes from. Only a `generated` key is rotated, because another writer of the Secret would
   * put the old key back.
   */
  source: "generated" | "internalAuth.secret" | "internalAuth.existingSecret";
  isImmutable: boolean;
  /** The ID of the key in `secret`, followed by the ID of the key in `oldSecret` if there is one. */
  keyIds: [string, ...string[]];
  step: RotationStep | undefined;
  /** The key that signs requests to the tenant controller. */
  key: Buffer;
}

/**
 * Returns the master key, or `undefined` if there has never been one, as when internal authentication is off.
 */
export async function readMaster(kube: KubeClient, namespace: string): Promise<MasterKey | undefined> {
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
    keyIds: [masterKeyId(current), ...(other ? [masterKeyId(other)] : [])],
    step: stepNamed(secret.metadata.annotations?.[KeyAnnotation.rotation]),
    key: deriveKey(current, "executor"),
  };
}

/** Asks the tenant controller for the state of each rotation, and for the pods that have outdated keys. */
export async function fetchKeyStatus(
  { kube, controlPlane }: { kube: KubeClient; controlPlane: string },
  master: MasterKey | undefined,
  tenant?: string,
): Promise<KeyStatus> {
  const controller = await connectToController(kube, controlPlane);
  const errorFor = (status: number, body: string) => {
    const hints: Record<number, string> = {
      401: `${body} A master key that was changed by hand takes up to 90 s to reach the controller.`,
      403: "You need permission to use services/proxy on the Service tenantcontroller.",
    };
    const hint = hints[status] ?? `See "kubectl get pods -n ${controlPlane}".`;
    return new UserError(`The tenant controller did not report the key status (HTTP ${status}). ${hint}`);
  };
  const request = signed({ key: master?.key }, { target: withQuery(KEY_STATUS_PATH, { tenant }) });
  return requestJson(withStatusErrors(controller, errorFor), request, {
    timeoutMs: 5 * MINUTE,
    maxBytes: 64 * MIB,
  });
}
