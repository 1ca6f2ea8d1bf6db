/**
 * Compares the running Fission with the chart values that Cladding would be installed with. It does no I/O.
 */

import type { Deployment } from "kubernetes-types/apps/v1.js";
import type { PersistentVolumeClaim } from "kubernetes-types/core/v1.js";
import { Label } from "../../api/names.ts";
import { isReservedNamespace, workloadNamespacesOf, type Placement } from "../../api/tenants.ts";
import { sha256 } from "../../base/data.ts";
import { placementIn } from "../../install/seed-tenants.ts";
import { parseQuantity } from "../../kube/quantity.ts";
import { findingIf, type PreflightFinding } from "./findings.ts";
import {
  migratedNamespaces,
  runsFission,
  setFlagsMatching,
  variablesOf,
  type FissionInstall,
} from "../discover.ts";
import type { ChartValues } from "../helm/values.ts";

/** The facts about the cluster that the checks need, besides the Fission install itself. */
export interface ClusterFacts {
  /** The control plane's Deployments, by name. */
  deployments: Map<string, Deployment>;
  routerDaemonSet: Pick<Deployment, "spec"> | undefined;
  claim: PersistentVolumeClaim | undefined;
  /**
   * The master key in the Secret that `internalAuth.existingSecret` names, or else in Fission's own Secret.
   */
  namedMasterKey: Buffer | undefined;
  /** The control plane namespace of every Fission in the cluster. */
  fissionNamespaces: string[];
  packagesInStorage: number;
}

/** The chart's default resource requests. */
const DEFAULT_REQUESTS = {
  router: { cpu: "100m", memory: "96Mi" },
  executor: { cpu: "50m", memory: "96Mi" },
  buildermgr: { cpu: "10m", memory: "64Mi" },
  storagesvc: { cpu: "10m", memory: "64Mi" },
  tenantController: { cpu: "10m", memory: "64Mi" },
};
const FETCHER_MEMORY = "48Mi";

const UNSUPPORTED_VALUES = ["packageRegistry.enabled", "enableIstio"];

/** Values of Fission's chart that Cladding ignores and that an operator would miss, each with advice. */
const IGNORED_VALUES: Record<string, string> = {
  extraCoreComponentPodConfig: "Use nodeSelector and tolerations.",
  "router.extraCoreComponentPodConfig": "Use nodeSelector and tolerations.",
  "router.priorityClassName": "Use priorityClassName.",
  "executor.priorityClassName": "Use priorityClassName.",
  ...Object.fromEntries(
    Object.keys(DEFAULT_REQUESTS).map((name) => [`${name}.securityContext`, "Use podSecurityContext."]),
  ),
  "openTelemetry.logsEnabled": "Logs go to standard output only.",
};

export function checkSettings(
  fission: FissionInstall,
  facts: ClusterFacts,
  values: ChartValues,
): PreflightFinding[] {
  return [
    ...checkRelease(fission, facts, values),
    ...checkIsolation(fission, values),
    ...checkNamespaces(fission, values),
    ...checkWorkloadNamespaces(fission, values),
    ...checkKeys(fission, facts, values),
    ...checkStorage(facts, values),
    ...checkLimits(values),
    ...checkIgnored(values),
  ];
}

function checkRelease(fission: FissionInstall, facts: ClusterFacts, values: ChartValues): PreflightFinding[] {
  const others = facts.fissionNamespaces.filter((namespace) => namespace !== fission.controlPlane);
  return [
    ...findingIf(
      !/^v?1\.2[67]\./.test(fission.version),
      "untested-version",
      `Fission ${fission.version} runs here. Takeovers are tested from 1.26 and 1.27, so upgrade Fission to one of those first.`,
    ),
    ...findingIf(
      fission.mode === "cluster",
      "untested-version",
      "Fission runs in cluster mode. Only takeovers from static and dynamic mode are tested.",
    ),
    ...findingIf(
      others.length > 0,
      "other-fission",
      `Another Fission runs in ${others.join(", ")}, and Cladding's CRDs and admission policies would apply to it too. Remove it first.`,
    ),
    ...UNSUPPORTED_VALUES.flatMap((path) =>
      findingIf(
        values.flag(path),
        "unsupported-value",
        `Cladding does not support ${path}. Set it to false.`,
      ),
    ),
    ...findingIf(
      facts.deployments.has("influxdb"),
      "feature-removed",
      "The takeover removes Deployment influxdb, so the logs in it would be lost. Export those that you need first.",
    ),
    ...findingIf(
      Boolean(facts.routerDaemonSet) !== values.flag("router.deployAsDaemonSet"),
      "router-replaced",
      "router.deployAsDaemonSet changes, so Helm would delete Fission's routers before Cladding's are ready. Change it in a later upgrade.",
    ),
  ];
}

function checkIsolation(fission: FissionInstall, values: ChartValues): PreflightFinding[] {
  const fix = setFlagsMatching(fission).map((setting) => setting.join("="));
  return findingIf(
    values.mode !== fission.mode || values.hasNetworkPolicies !== fission.hasNetworkPolicies,
    "isolation-changed",
    "The values change tenancy.mode or networkPolicy.enabled for running workloads. " +
      `To keep both until "clad upgrade finish", set ${fix.join(",")}.`,
  );
}

function checkNamespaces(fission: FissionInstall, values: ChartValues): PreflightFinding[] {
  const migrated = migratedNamespaces(fission, values);
  return fission.servedNamespaces.flatMap(({ metadata: { name, labels } }): PreflightFinding[] => {
    const tenant = fission.tenants.find(({ spec }) => spec.namespace === name);
    const isListed = values.seedsTenant(name);
    if (isReservedNamespace(name, fission.controlPlane) && (isListed || tenant)) {
      const cause = `Namespace ${name} is reserved for Cladding or Kubernetes, and cannot be a tenant`;
      const fix = "Move its functions to a namespace of their own, and stop serving it";
      return [["reserved-namespace", `${cause}. ${fix}.`]];
    }
    if (!migrated.includes(name)) {
      const fix = "Keep tenancy.mode, defaultNamespace and additionalFissionNamespaces as they are";
      return [["namespace-dropped", `Fission serves namespace ${name}, but Cladding would not. ${fix}.`]];
    }
    const before = placementIn(fission.listing, name);
    // Fission ignores a FissionTenant's functionNamespace and builderNamespace, but Cladding uses them.
    const declared = values.mode === "static" ? {} : (tenant?.spec ?? (isListed ? {} : before));
    const after = { ...declared, ...(isListed && placementIn(values.listing, name)) };
    const describePlacement = ({ functionNamespace, builderNamespace }: Placement) =>
      `functions in ${functionNamespace || name} and builders in ${builderNamespace || name}`;
    const isLabelled = isListed || !tenant || labels?.[Label.enabled] === "true";
    return [
      ...findingIf(
        describePlacement(before) !== describePlacement(after),
        "pods-move",
        `${name} runs ${describePlacement(before)}, and would run ${describePlacement(after)}. Set functionNamespace and builderNamespace, in the values and in its FissionTenant, to the namespaces that are in use.`,
      ),
      ...findingIf(
        values.requiresLabel && !isLabelled,
        "namespace-not-labelled",
        `With tenancy.requireNamespaceLabel, Cladding would not serve ${name}, because it is not labelled. Run "kubectl label namespace ${name} ${Label.enabled}=true".`,
      ),
    ];
  });
}

function checkWorkloadNamespaces(fission: FissionInstall, values: ChartValues): PreflightFinding[] {
  const served = fission.servedNamespaces.map(({ metadata }) => metadata.name);
  return workloadNamespacesOf("default", values.listing.placement).flatMap((name) =>
    findingIf(
      isReservedNamespace(name, fission.controlPlane) || served.includes(name),
      "reserved-namespace",
      `The pods of tenant default cannot run in ${name}, because that namespace is a tenant, or is reserved for Cladding or Kubernetes. Give them a namespace of their own.`,
    ),
  );
}

function checkKeys(
  { masterKey }: FissionInstall,
  facts: ClusterFacts,
  values: ChartValues,
): PreflightFinding[] {
  const wantsAuth = values.flag("internalAuth.enabled", true);
  const given = values.text("internalAuth.secret");
  // The chart passes only the key's digest to a hook.
  const digest = given ? sha256(given) : values.text("internalAuth.secretDigest");
  const wanted = digest || sha256(facts.namedMasterKey ?? "");
  const router = facts.routerDaemonSet ?? facts.deployments.get("router");
  return [
    ...findingIf(
      wantsAuth !== Boolean(masterKey),
      "auth-switched",
      `Internal authentication is ${masterKey ? "on" : "off"} in Fission, and the values change that. Old and new pods would reject each other's requests. ` +
        `Set internalAuth.enabled=${String(Boolean(masterKey))}, and change it after "clad upgrade finish".`,
    ),
    ...findingIf(
      wantsAuth && masterKey && wanted !== sha256(masterKey),
      "master-changed",
      "The values give a master key that differs from the key of Fission's pods. Leave internalAuth.secret and existingSecret as they were.",
    ),
    ...findingIf(
      wantsAuth && digest,
      "master-in-values",
      'The master key is in the values, and "clad upgrade finish" replaces it. Remove internalAuth.secret from the values before you run that command.',
    ),
    ...findingIf(
      runsFission(router) &&
        router &&
        "JWT_SIGNING_KEY" in variablesOf(router) !== values.flag("authentication.enabled"),
      "login-switched",
      "The values change authentication.enabled, which decides who may call functions. Change it in a separate upgrade.",
    ),
  ];
}

function checkStorage(
  { deployments, claim, packagesInStorage }: ClusterFacts,
  values: ChartValues,
): PreflightFinding[] {
  const storage = deployments.get("storagesvc");
  if (!storage || !runsFission(storage)) return [];
  const [current, desired] = [currentStorage(storage), desiredStorage(values)];
  const accessMode = values.text("persistence.accessMode", "ReadWriteOnce");
  const isClaimFromChart =
    desired === "claim fission-storage-pvc" && !values.text("persistence.existingClaim");
  return [
    ...findingIf(
      !current && packagesInStorage > 0,
      "ephemeral-storage",
      `Fission keeps archives in an emptyDir, so ${packagesInStorage} Packages would lose their archives when the storagesvc pod is replaced. Be ready to upload them again.`,
    ),
    ...findingIf(
      current && current !== desired,
      "storage-moved",
      `Archives are in ${current}, but Cladding would look for them in ${desired ?? "an emptyDir"}. Leave the persistence values as they were.`,
    ),
    ...(isClaimFromChart && claim ? checkClaim(claim, accessMode, values) : []),
    ...findingIf(
      desired?.startsWith("claim") && accessMode === "ReadWriteOncePod",
      "storage-restarts",
      "Only one pod at a time can mount the volume, so cold starts and builds wait while storagesvc is replaced.",
    ),
  ];
}

const describeBucket = (endPoint = "", bucket = "", folder = "") =>
  `bucket ${bucket}/${folder} at ${endPoint || "AWS"}`;

function currentStorage(storage: Deployment): string | undefined {
  const { STORAGE_S3_ENDPOINT, STORAGE_S3_BUCKET_NAME: bucket, STORAGE_S3_SUB_DIR } = variablesOf(storage);
  if (bucket) return describeBucket(STORAGE_S3_ENDPOINT, bucket, STORAGE_S3_SUB_DIR);
  const claim = storage.spec?.template.spec?.volumes?.find((volume) => volume.persistentVolumeClaim);
  return claim && `claim ${claim.persistentVolumeClaim?.claimName}`;
}

function desiredStorage(values: ChartValues): string | undefined {
  const s3 = ["endPoint", "bucketName", "subDir"].map((key) => values.text(`persistence.s3.${key}`));
  if (values.text("persistence.storageType") === "s3") return describeBucket(...s3);
  if (!values.flag("persistence.enabled", true)) return undefined;
  return `claim ${values.text("persistence.existingClaim") || "fission-storage-pvc"}`;
}

/**
 * Finds changes to the claim that the API server would reject, when Helm has already begun to change the
 * release.
 */
function checkClaim(
  { spec = {} }: PersistentVolumeClaim,
  accessMode: string,
  values: ChartValues,
): PreflightFinding[] {
  const size = spec.resources?.requests?.storage ?? "0";
  const storageClass = values.text("persistence.storageClass");
  const currentClass = spec.storageClassName || "-";
  const changed = (isChanged: unknown, name: string, value: string | undefined) =>
    findingIf(
      isChanged,
      "claim-changed",
      `Kubernetes does not allow this change to the PersistentVolumeClaim. Set persistence.${name}=${value}.`,
    );
  return [
    ...changed(parseQuantity(values.text("persistence.size", "8Gi")) < parseQuantity(size), "size", size),
    ...changed(spec.accessModes?.join() !== accessMode, "accessMode", spec.accessModes?.[0]),
    ...changed(storageClass && storageClass !== currentClass, "storageClass", currentClass),
  ];
}

/** Finds limits that suited Fission but are below Cladding's requests. Kubernetes would reject such a pod. */
function checkLimits(values: ChartValues): PreflightFinding[] {
  const below = (limit: string, request: string) =>
    findingIf(
      parseQuantity(values.text(limit) || "0") > 0 &&
        parseQuantity(values.text(limit)) < parseQuantity(request),
      "limit-too-low",
      `${limit} is ${values.text(limit)}, which is below Cladding's request of ${request}. Raise the limit, or remove it.`,
    );
  return [
    ...Object.entries(DEFAULT_REQUESTS).flatMap(([name, requests]) =>
      Object.entries(requests).flatMap(([resource, request]) =>
        below(
          `${name}.resources.limits.${resource}`,
          values.text(`${name}.resources.requests.${resource}`, request),
        ),
      ),
    ),
    ...below("fetcher.resource.mem.limits", FETCHER_MEMORY),
  ];
}

function checkIgnored(values: ChartValues): PreflightFinding[] {
  const images = values.fissionImagePaths();
  return [
    ...findingIf(
      images.length > 0,
      "ignored-value",
      `These values name Fission's images, and are ignored: ${images.join(", ")}.`,
    ),
    ...findingIf(
      /b3|jaeger|xray|ottrace/.test(values.text("openTelemetry.propagators")),
      "ignored-value",
      "openTelemetry.propagators is ignored. Cladding reads the traceparent header, and passes other trace headers on unchanged.",
    ),
    ...Object.entries(IGNORED_VALUES).flatMap(([path, advice]) =>
      findingIf(values.flag(path), "ignored-value", `${path} is ignored. ${advice}`),
    ),
  ];
}
