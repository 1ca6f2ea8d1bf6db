/**
 * Fires watch triggers for new Services only. It has no checkpoint, so a restarted watch reports every
 * Service again.
 */

import { derivedKeys } from "./auth.mjs";
import { sendWithRetry, RETRY_POLICIES, succeeded } from "./http.mjs";
import { cached, ownNamespace, setStatus } from "./kube.mjs";
import { listInServedNamespaces, isDynamic } from "./namespaces.mjs";
import { every, once } from "./process.mjs";
import { functionUrl } from "./routes.mjs";

const [key] = derivedKeys("router-internal");
const headers = {
  "content-type": "application/json",
  "user-agent": "Go-http-client/1.1",
  "x-kubernetes-event-type": "ADDED",
  "x-kubernetes-object-type": "Service",
};

void every(250, async () => {
  const tenants = isDynamic ? await cached("fissiontenants", "") : [];
  for (const trigger of await listInServedNamespaces("kuberneteswatchtriggers")) {
    const { uid, namespace, generation } = trigger.metadata;
    const services = await cached("services", namespace);
    /** @type {[boolean, string]} */
    const condition = [true, "Subscribed"];
    once([uid, generation], () =>
      setStatus("kuberneteswatchtriggers", trigger, { Subscribed: condition, Ready: condition }),
    );
    // Any write to the FissionTenant, even to its status, restarts the watch.
    const tenant = tenants.find(({ spec }) => spec.namespace === namespace);
    const watch = [uid, generation, tenant?.metadata.resourceVersion];
    const path = functionUrl({ namespace, name: trigger.spec.functionref.name });
    const url = `http://router-internal.${ownNamespace}:8889${path}`;
    for (const body of services)
      once([...watch, body.metadata.uid], () =>
        sendWithRetry(RETRY_POLICIES.event, url, { key, method: "POST", headers, body }).then(succeeded),
      );
  }
});
