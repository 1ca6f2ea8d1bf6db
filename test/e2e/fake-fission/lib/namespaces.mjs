/** Decides which namespaces are served, and where their pods run. */

/** @import { Ref } from "./types.js" */
import { env } from "node:process";
import { cached } from "./kube.mjs";

/** Fission 1.26 has no tenancy modes, and so no namespace keys. */
export const supportsTenants = env.FISSION_TENANCY_MODE !== undefined;
export const isDynamic = env.FISSION_TENANCY_MODE === "dynamic";
export const configured = [...new Set((env.FISSION_RESOURCE_NAMESPACES ?? "default").split(","))];

export async function served() {
  const tenants = isDynamic ? await cached("fissiontenants", "") : [];
  return [...new Set([...configured, ...tenants.map(({ spec }) => spec.namespace)])];
}

/** @template {string} K @param {K} kind A Fission kind. */
export async function listInServedNamespaces(kind) {
  const namespaces = await served();
  const lists = await Promise.all((isDynamic ? [""] : namespaces).map((each) => cached(kind, each)));
  return lists.flat().filter(({ metadata }) => namespaces.includes(metadata.namespace));
}

/** @template {string} K @param {K} kind @param {Ref} ref */
export const find = async (kind, { namespace, name }) =>
  (await listInServedNamespaces(kind)).find(
    ({ metadata }) => metadata.namespace === namespace && metadata.name === name,
  );

/** @param {string} namespace */
export const functionNamespace = (namespace) =>
  (namespace === "default" && env.FISSION_FUNCTION_NAMESPACE) || namespace;

/** @param {string} namespace */
export const builderNamespace = (namespace) =>
  (namespace === "default" && env.FISSION_BUILDER_NAMESPACE) || namespace;
