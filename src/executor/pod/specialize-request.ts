/** Builds the request that tells a fetcher which function to load. */

import { packageNameOf } from "../../api/defaults.ts";
import { parseQualifiedName } from "../../api/function-target.ts";
import type { Environment } from "../../api/kinds.ts";
import { hasMountPaths } from "../../api/mount-paths.ts";
import { Path } from "../../api/names.ts";
import { FETCH_CONFIGURED, FETCH_DEPLOYMENT, isStored, type SpecializeRequest } from "../../api/protocol.ts";
import { builtInRuntimeOf } from "../../api/runtimes.ts";
import { seal } from "../../auth/seal.ts";
import { namespaceOf } from "../../kube/objects.ts";
import type { ResolvedRuntimeFunction } from "../function/types.ts";
import { fetcherReadsVariables } from "./variables.ts";

/** Matches Fission's images for Node.js and Python, from any registry. It does not match `python-fastapi-env`. */
const FISSION_IMAGE = /(?:^|\/)fission\/(node|python)-env(?:-[\d.]+|-debian|-buster)?(?:[:@]|$)/;

/** Returns which of Fission's runtimes an Environment runs, unless its settings may replace that runtime's server. */
export function fissionImageOf({
  metadata,
  spec,
}: Environment): SpecializeRequest["FetchReq"]["fissionImage"] {
  const { name, image = "", container, podspec } = spec.runtime;
  const isReplaced = [container, ...(podspec?.containers ?? [])].some(
    (each) => each?.image || each?.command || each?.args || each?.volumeMounts,
  );
  const runtime = FISSION_IMAGE.exec(image)?.[1] as "node" | "python" | undefined;
  return runtime && !name && !isReplaced ? { environment: metadata?.name ?? "", runtime } : undefined;
}

/**
 * `name` is the name of the code in the pod's shared volume. An Environment of version 1 has a fixed name.
 */
export function specializeRequest(
  resolved: ResolvedRuntimeFunction,
  {
    name = "deployarchive",
    inWorkloadNamespace = false,
  }: { name?: string; inWorkloadNamespace?: boolean } = {},
): SpecializeRequest {
  const { fn, env } = resolved;
  const namespace = namespaceOf(fn);
  const filename = env.spec.version < 2 ? "user" : name;
  const inOwnNamespace = (references?: { name: string; mountPath?: string }[] | null) =>
    references?.map(({ name, mountPath }) => ({ namespace, name, mountPath: mountPath || undefined })) ??
    null;
  const runtime = fetcherReadsVariables(fn, env, inWorkloadNamespace) ? builtInRuntimeOf(env) : undefined;
  const variables = runtime && { runtime, env: fn.spec.env ?? [], envFrom: fn.spec.envFrom ?? [] };
  return {
    FetchReq: {
      fetchType: variables || hasMountPaths(fn) ? FETCH_CONFIGURED : FETCH_DEPLOYMENT,
      package: { namespace, name: packageNameOf(fn) },
      filename,
      keeparchive: env.spec.keeparchive ?? false,
      secretList: inOwnNamespace(fn.spec.secrets),
      configMapList: inOwnNamespace(fn.spec.configmaps),
      variables,
      pullSecret: env.spec.imagepullsecret || undefined,
      archiveDigest: resolved.archiveDigest,
    },
    LoadReq: {
      filepath: `${Path.code}/${filename}`,
      functionName: fn.spec.package.functionName ?? "",
      FunctionMetadata: {
        ...fn.metadata,
        name: parseQualifiedName(fn.metadata.name).fn,
        ownerReferences: undefined,
      },
      envVersion: env.spec.version,
    },
  };
}

/**
 * Returns the request for a warm pod. It includes the archive's URL only if that is in Cladding's storage,
 * because another server's URL may hold credentials and the request is not encrypted. For that reason, the
 * variables and the literal code are sealed with `key`, which signs the request.
 */
export function directRequest(
  resolved: ResolvedRuntimeFunction,
  controlPlane: string,
  { name, key, literal }: { name?: string; key?: Buffer; literal?: string } = {},
): SpecializeRequest {
  const { FetchReq, LoadReq } = specializeRequest(resolved, { name });
  const variables = key && FetchReq.variables ? seal(key, FetchReq.variables) : FetchReq.variables;
  const sealedLiteral = key && literal && seal(key, literal);
  const stored = isStored(resolved.download, controlPlane) ? resolved.download : undefined;
  return {
    FetchReq: { ...FetchReq, variables, stored, sealedLiteral, fissionImage: fissionImageOf(resolved.env) },
    LoadReq,
  };
}
