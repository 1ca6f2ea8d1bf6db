import { packageNameOf } from "../../api/defaults.ts";
import { Path } from "../../api/names.ts";
import { FETCH_DEPLOYMENT, isStored, type SpecializeRequest } from "../../api/protocol.ts";
import { namespaceOf } from "../../kube/objects.ts";
import { isSharing, type Plan } from "../function/resolve.ts";

/** What a fetcher is told to load. */
export function specializeRequest(plan: Plan): SpecializeRequest {
  const { fn, env } = plan;
  const namespace = namespaceOf(fn);
  const filename = fileNameOf(plan);
  const inOwnNamespace = (references?: { name: string }[] | null) =>
    references?.map(({ name }) => ({ namespace, name })) ?? null;
  return {
    FetchReq: {
      fetchType: FETCH_DEPLOYMENT,
      package: { namespace, name: packageNameOf(fn) },
      filename,
      keeparchive: env.spec.keeparchive ?? false,
      secretList: inOwnNamespace(fn.spec.secrets),
      configMapList: inOwnNamespace(fn.spec.configmaps),
      pullSecret: env.spec.imagepullsecret || undefined,
    },
    LoadReq: {
      filepath: `${Path.code}/${filename}`,
      functionName: fn.spec.package.functionName ?? "",
      FunctionMetadata: fn.metadata,
      envVersion: env.spec.version,
    },
  };
}

/** For a pod that loads at once. Another server's URL is left out: it may hold credentials, and the call is not encrypted. */
export function directRequest(plan: Plan, controlPlane: string): SpecializeRequest {
  const { FetchReq, LoadReq } = specializeRequest(plan);
  const stored = isStored(plan.download, controlPlane) ? plan.download : undefined;
  return { FetchReq: { ...FetchReq, stored }, LoadReq };
}

function fileNameOf(plan: Plan): string {
  if (plan.env.spec.version < 2) return "user";
  // With the revision, because the version before is being served from its files meanwhile.
  return isSharing(plan) ? `${plan.fn.metadata.uid}-${plan.revision}` : "deployarchive";
}
