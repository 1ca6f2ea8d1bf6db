/**
 * Keeps the Service `PROTECTED_ROUTES_SERVICE` in existence while any HTTPTrigger is protected, even one in a namespace
 * that is not a tenant now. An admission policy in `install/route-auth-policies.ts` then refuses a downgrade.
 */

import { HttpTriggers, type HttpTrigger } from "../../api/kinds.ts";
import { authOf, PROTECTED_ROUTES_SERVICE } from "../../api/route-auth.ts";
import { PROVISIONED_LABELS } from "../../api/rbac-rules.ts";
import { bareMetadata } from "../../api/transforms.ts";
import { MINUTE } from "../../base/time.ts";
import type { Context } from "../../component/context.ts";
import { Controller, watch, watchSync } from "../../kube/controller.ts";
import { CLUSTER_SCOPE, Informer } from "../../kube/informer.ts";
import { manifest, Services } from "../../kube/kinds.ts";
import type { Stored } from "../../kube/objects.ts";

function transform(trigger: Stored<HttpTrigger>): Stored<HttpTrigger> {
  const type = authOf(trigger)?.type;
  return { metadata: bareMetadata(trigger), spec: { functionref: { type: "name" }, auth: type && { type } } };
}

export function protectedRoutesController(context: Context): Controller {
  const { kube, log, signal, controlPlane } = context;
  const ref = { namespace: controlPlane, name: PROTECTED_ROUTES_SERVICE };
  const triggers = new Informer({ kube, log, signal, kind: HttpTriggers, transform }).open(CLUSTER_SCOPE);
  const byProtection = triggers.index((trigger) => (authOf(trigger) ? ["protected"] : []));
  const metadata = { ...ref, labels: PROVISIONED_LABELS };

  return new Controller(context, {
    name: "protected-routes",
    initialRefs: () => [ref],
    hasSynced: () => triggers.isSynced(CLUSTER_SCOPE),
    watches: [
      watch(triggers, ({ object, previous, deleted }) => {
        const [wasProtected, isProtected] = [
          Boolean(previous?.spec.auth),
          !deleted && Boolean(object.spec.auth),
        ];
        return wasProtected === isProtected ? [] : [ref];
      }),
      watchSync(triggers, () => [ref]),
    ],
    async reconcile(request) {
      const options = { signal: request.signal };
      const [exists, isNeeded] = [
        Boolean(await kube.get(Services, ref, options)),
        byProtection.has("protected"),
      ];
      if (isNeeded && !exists)
        await kube.apply(manifest(Services, { metadata, spec: { clusterIP: "None" } }), options);
      if (exists && !isNeeded) await kube.delete(Services, ref, options);
      // The Service is not watched, so this is how it comes back after someone has deleted it.
      return { requeueAfterMs: 5 * MINUTE };
    },
  });
}
