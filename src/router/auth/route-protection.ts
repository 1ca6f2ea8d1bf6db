/** Connects the checks of protected routes to their caches, issuers and controller. */

import { HttpTriggerKeys, type HttpTrigger } from "../../api/kinds.ts";
import type { IssuerSettings } from "../../api/oidc-issuers.ts";
import type { RouteAuth } from "../../api/route-auth.ts";
import { Listeners } from "../../base/listeners.ts";
import type { KeyedContext } from "../../component/context.ts";
import { stalled } from "../../kube/conditions.ts";
import type { Informer } from "../../kube/informer.ts";
import { whenSynced } from "../../tenancy/tenant-set.ts";
import { Issuer } from "./issuer.ts";
import { keyController } from "./key-controller.ts";
import { keyCheck, transformKey } from "./keys.ts";
import { oidcCheck, oidcProblem } from "./oidc.ts";
import { ProtectedPaths } from "./protected-paths.ts";

const NO_IDENTITIES = stalled(
  "NoInternalAuth",
  "Functions have no identity, so the route accepts no request. An administrator can set internalAuth.enabled=true.",
);

interface Routing {
  triggers: Informer<HttpTrigger>;
  refreshStatuses: () => void;
}

/** Starts to watch the keys of routes and to fetch those of issuers. The router does not wait for any issuer. */
export function routeProtection(context: KeyedContext, listed: IssuerSettings[]) {
  const { log, signal, tenants } = context;
  const keys = tenants.informerFor(HttpTriggerKeys, transformKey);
  const issuerChanges = new Listeners<[]>(log);
  const onChange = () => issuerChanges.call();
  const issuers = new Map(listed.map((each) => [each.issuer, new Issuer(each, { log, signal, onChange })]));
  return {
    /** Returns why no caller can pass this protection, if none can. */
    problemOf: (auth: RouteAuth) => {
      if (auth.type === "tenant" && !context.keys) return NO_IDENTITIES;
      return auth.type === "oidc" ? oidcProblem(auth, issuers) : undefined;
    },

    /** Resolves when the keys of routes are cached. */
    async start({ triggers, refreshStatuses }: Routing) {
      const paths = new ProtectedPaths();
      triggers.onChange(({ object, previous, deleted }) => {
        if (deleted || object.metadata.generation !== previous?.metadata.generation)
          paths.update(object, deleted);
      });
      issuerChanges.add(refreshStatuses);
      const authChecks = { key: keyCheck(keys, triggers), oidc: oidcCheck(issuers) };
      await whenSynced(keys);
      return { authChecks, protectedPaths: paths, keyController: keyController(context, keys, triggers) };
    },
  };
}
