/** Sends one request to every running router. The executor asks the routers, so it notices one that does not respond. */

import type { Pod } from "kubernetes-types/core/v1.js";
import { Label, Port } from "../../api/names.ts";
import { signedPost } from "../../auth/sign.ts";
import { httpClient, requestJson } from "../../base/http-client.ts";
import { MIB } from "../../base/streams.ts";
import { SECOND } from "../../base/time.ts";
import type { KeyedContext } from "../../component/context.ts";
import type { Cache } from "../../kube/cache.ts";
import type { Stored } from "../../kube/objects.ts";

const LIMITS = { timeoutMs: 2 * SECOND, maxBytes: 16 * MIB };

/** Returns each router with its response. That is absent if the router has not responded, or has sent an error. */
export type RouterQuery = <Response>(
  path: string,
  body: object,
  signal: AbortSignal,
) => Promise<{ router: Stored<Pod>; response?: Response }[]>;

export function routerQuery({ addresses, keys }: KeyedContext, controlPlanePods: Cache<Pod>): RouterQuery {
  return <Response>(path: string, body: object, signal: AbortSignal) => {
    const query = async (router: Pod) => {
      const origin = addresses.pod(router, Port.routerInternal);
      if (!origin) return undefined;
      const request = signedPost(keys?.("router-internal")[0], path, body, signal);
      return requestJson<Response>(httpClient(origin), request, LIMITS);
    };
    const routers = controlPlanePods.all().filter(isRunningRouter);
    return Promise.all(
      routers.map(async (router) => ({ router, response: await query(router).catch(() => undefined) })),
    );
  };
}

function isRunningRouter({ metadata, status }: Pod): boolean {
  const running = status?.containerStatuses?.some(({ state }) => state?.running) ?? false;
  return running && metadata?.labels?.[Label.component] === "router";
}
