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
import { when, type Finding } from "./findings.ts";
import { carriedOver, runsFission, settingsAsNow, variablesOf, type Installation } from "../discover.ts";
import type { ChartValues } from "../helm/values.ts";

/** The facts about the cluster that the checks need, besides the Fission install itself. */
export interface Surroundings {
  /** The control plane's Deployments, by name. */
  deployments: Map<string, Deployment>;
  routerDaemonSet: Pick<Deployment, "spec"> | undefined;
  claim: PersistentVolumeClaim | undefined;
  /**
   * The master key in the Secret that `internalAuth.existingSecret` names, or else in Fission's own Secret.
   */
  namedMaster: Buffer | undefined;
  /** The control plane namespace of every Fission in the cluster. */
  fissions: string[];
  packagesInStorage: number;
}

/** The chart's default resource requests. */
export const DEFAULT_REQUESTS = {
  router: { cpu: "100m", memory: "96Mi" },
  executor: { cpu: "50m", memory: "96Mi" },
  buildermgr: { cpu: "10m", memory: "64Mi" },
  storagesvc: { cpu: "10m", memory: "64Mi" },
  tenantController: { cpu: "10m", memory: "64Mi" },
};
export const FETCHER_MEMORY = "48Mi";

const UNSUPPORTED = ["packageRegistry.enabled", "enableIstio"];

/** Values of Fission's chart that Cladding ignores and that an operator would miss, each with advice. */
const IGNORED: Record<string, string> = {
  extraCoreComponentPodConfig: "Use nodeSelector and tolerations.",
  "router.extraCoreComponentPodConfig": "Use nodeSelector and tolerations.",
  "router.priorityClassName": "Use priorityClassName.",
  "executor.priorityClassName": "Use priorityClassName.",
  ...Object.fromEntries(
    Object.keys(DEFAULT_REQUESTS).map((name) => [`${name}.securityContext`, "Use podSecurityContext."]),
  ),
  "openTelemetry.logsEnabled": "Logs go to standard output only.",
};

export function checkSettings(fission: Installation, around: Surroundings, values: ChartValues): Finding[] {
  return [
    ...checkRelease(fission, around, values),
    ...checkIsolation(fission, values),
    ...checkNamespaces(fission, values),
    ...checkKeys(fission, around, values),
    ...checkStorage(around, values),
    ...checkLimits(values),
    ...checkIgnored(values),
  ];
}

function checkRelease(fission: Installation, around: Surroundings, values: ChartValues): Finding[] {
  const others = around.fissions.filter((namespace) => namespace !== fission.controlPlane);
  return [
    ...when(
      !/^v?1\.2[67]\./.test(fission.version),
      "untested-version",
      `Fission ${fission.version} runs here. Takeovers are tested from 1.26 and 1.27, so upgrade Fission to one of those first.`,
    ),
    ...when(
      fission.mode === "cluster",
      "untested-version",
      "Fission runs in cluster mode. Only takeovers from static and dynamic mode are tested.",
    ),
    ...when(
      others.length > 0,
      "other-fission",
      `Another Fission runs in ${others.join(", ")}, and Cladding's CRDs and admission policies would apply to it too. Remove it first.`,
    ),
    ...UNSUPPORTED.flatMap((path) =>
      when(values.flag(path), "unsupported-value", `Cladding does not support ${path}. Set it to false.`),
    ),
    ...when(
      around.deployments.has("influxdb"),
      "feature-removed",
      "The takeover removes Deployment influxdb, so the logs in it would be lost. Export those that you need first.",
    ),
    ...when(
      Boolean(around.routerDaemonSet) !== values.flag("router.deployAsDaemonSet"),
      "router-replaced",
      "router.deployAsDaemonSet changes, so Helm would delete Fission's routers before Cladding's are ready. Change it in a later upgrade.",
    ),
  ];
}

function checkIsolation(fission: Installation, values: ChartValues): Finding[] {
  const fix = settingsAsNow(fission).map((setting) => setting.join("="));
  return when(
    values.mode !== fission.mode || values.hasPolicies !== fission.hasPolicies,
    "isolation-changed",
    "The values change tenancy.mode or networkPolicy.enabled for running workloads. " +
      `To keep both until "clad upgrade finish", set ${fix.join(",")}.`,
  );
}

function checkNamespaces(fission: Installation, values: ChartValues): Finding[] {
  const carried = carriedOver(fission, values);
  const isListed = (name: string) => values.seeds && values.listing.namespaces.includes(name);
  const taken = (name: string) =>
    isReservedNamespace(name, fission.controlPlane) ||
    fission.served.some((each) => each.metadata.name === name);

  const ofTenants = fission.served.flatMap(({ metadata: { name, labels } }): Finding[] => {
    const tenant = fission.tenants.find(({ spec }) => spec.namespace === name);
    if (isReservedNamespace(name, fission.controlPlane) && (isListed(name) || tenant)) {
      const fix = "Move its functions to a namespace of their own, and stop serving it";
      return [
        [
          "reserved-namespace",
          `Namespace ${name} is reserved for Cladding or Kubernetes, and cannot be a tenant. ${fix}.`,
        ],
      ];
    }
    if (!carried.includes(name)) {
      const fix = "Keep tenancy.mode, defaultNamespace and additionalFissionNamespaces as they are";
      return [["namespace-dropped", `Fission serves namespace ${name}, but Cladding would not. ${fix}.`]];
    }
    const before = placementIn(fission.listing, name);
    // Fission ignores a FissionTenant's functionNamespace and builderNamespace, but Cladding uses them.
    const declared = values.mode === "static" ? {} : (tenant?.spec ?? (isListed(name) ? {} : before));
    const after = { ...declared, ...(isListed(name) && placementIn(values.listing, name)) };
    const place = ({ functionNamespace, builderNamespace }: Placement) =>
      `functions in ${functionNamespace || name} and builders in ${builderNamespace || name}`;
    const isLabelled = isListed(name) || !tenant || labels?.[Label.enabled] === "true";
    return [
      ...when(
        place(before) !== place(after),
        "pods-move",
        `${name} runs ${place(before)}, and would run ${place(after)}. Set functionNamespace and builderNamespace, in the values and in its FissionTenant, to the namespaces that are in use.`,
      ),
      ...when(
        values.requiresLabel && !isLabelled,
        "namespace-not-labelled",
        `With tenancy.requireNamespaceLabel, Cladding would not serve ${name}, because it is not labelled. Run "kubectl label namespace ${name} ${Label.enabled}=true".`,
      ),
    ];
  });
  const ofPlaces = workloadNamespacesOf("default", values.listing.placement).flatMap((name) =>
    when(
      taken(name),
      "reserved-namespace",
      `The pods of tenant default cannot run in ${name}, because that namespace is a tenant, or is reserved for Cladding or Kubernetes. Give them a namespace of their own.`,
    ),
  );
  return [...ofTenants, ...ofPlaces];
}

function checkKeys({ master }: Installation, around: Surroundings, values: ChartValues): Finding[] {
  const wantsAuth = values.flag("internalAuth.enabled", true);
  const given = values.text("internalAuth.secret");
  // The chart passes only the key's digest to a hook.
  const digest = given ? sha256(given) : values.text("internalAuth.secretDigest");
  const wanted = digest || sha256(around.namedMaster ?? "");
  const router = around.routerDaemonSet ?? around.deployments.get("router");
  return [
    ...when(
      wantsAuth !== Boolean(master),
      "auth-switched",
      `Internal authentication is ${master ? "on" : "off"} in Fission, and the values change that. Old and new pods would reject each other's requests. ` +
        `Set internalAuth.enabled=${String(Boolean(master))}, and change it after "clad upgrade finish".`,
    ),
    ...when(
      wantsAuth && master && wanted !== sha256(master),
      "master-changed",
      "The values give a master key that differs from the key of Fission's pods. Leave internalAuth.secret and existingSecret as they were.",
    ),
    ...when(
      wantsAuth && digest,
      "master-in-values",
      'The master key is in the values, and "clad upgrade finish" replaces it. Remove internalAuth.secret from the values before you run that command.',
    ),
    ...when(
      runsFission(router) &&
        router &&
        "JWT_SIGNING_KEY" in variablesOf(router) !== values.flag("authentication.enabled"),
      "login-switched",
      "The values change authentication.enabled, which decides who may call functions. Change it in a separate upgrade.",
    ),
  ];
}

function checkStorage(
  { deployments, claim, packagesInStorage }: Surroundings,
  values: ChartValues,
): Finding[] {
  const storage = deployments.get("storagesvc");
  if (!storage || !runsFission(storage)) return [];
  const [now, then] = [placeInUse(storage), placeWanted(values)];
  const accessMode = values.text("persistence.accessMode", "ReadWriteOnce");
  const isChartsClaim = then === "claim fission-storage-pvc" && !values.text("persistence.existingClaim");
  return [
    ...when(
      !now && packagesInStorage > 0,
      "ephemeral-storage",
      `Fission keeps archives in an emptyDir, so ${packagesInStorage} Packages would lose their archives when the storagesvc pod is replaced. Be ready to upload them again.`,
    ),
    ...when(
      now && now !== then,
      "storage-moved",
      `Archives are in ${now}, but Cladding would look for them in ${then ?? "an emptyDir"}. Leave the persistence values as they were.`,
    ),
    ...(isChartsClaim && claim ? checkClaim(claim, accessMode, values) : []),
    ...when(
      then?.startsWith("claim") && accessMode === "ReadWriteOncePod",
      "storage-restarts",
      "Only one pod at a time can mount the volume, so cold starts and builds wait while storagesvc is replaced.",
    ),
  ];
}

const bucketPlace = (endPoint = "", bucket = "", folder = "") =>
  `bucket ${bucket}/${folder} at ${endPoint || "AWS"}`;

function placeInUse(storage: Deployment): string | undefined {
  const variables = variablesOf(storage);
  if (variables.STORAGE_S3_BUCKET_NAME)
    return bucketPlace(
      variables.STORAGE_S3_ENDPOINT,
      variables.STORAGE_S3_BUCKET_NAME,
      variables.STORAGE_S3_SUB_DIR,
    );
  const claim = storage.spec?.template.spec?.volumes?.find((volume) => volume.persistentVolumeClaim);
  return claim && `claim ${claim.persistentVolumeClaim?.claimName}`;
}

function placeWanted(values: ChartValues): string | undefined {
  if (values.text("persistence.storageType") === "s3")
    return bucketPlace(
      ...["endPoint", "bucketName", "subDir"].map((key) => values.text(`persistence.s3.${key}`)),
    );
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
): Finding[] {
  const size = spec.resources?.requests?.storage ?? "0";
  const storageClass = values.text("persistence.storageClass");
  const changed = (isChanged: unknown, name: string, value: string | undefined) =>
    when(
      isChanged,
      "claim-changed",
      `Kubernetes does not allow this change to the PersistentVolumeClaim. Set persistence.${name}=${value}.`,
    );
  return [
    ...changed(parseQuantity(values.text("persistence.size", "8Gi")) < parseQuantity(size), "size", size),
    ...changed(spec.accessModes?.join() !== accessMode, "accessMode", spec.accessModes?.[0]),
    ...changed(
      storageClass && storageClass !== (spec.storageClassName || "-"),
      "storageClass",
      spec.storageClassName || "-",
    ),
  ];
}

/** Finds limits that suited Fission but are below Cladding's requests. Kubernetes would reject such a pod. */
function checkLimits(values: ChartValues): Finding[] {
  const below = (limit: string, request: string) =>
    when(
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

function checkIgnored(values: ChartValues): Finding[] {
  const images = values.namingFissionsImages();
  return [
    ...when(
      images.length > 0,
      "ignored-value",
      `These values name Fission's images, and are ignored: ${images.join(", ")}.`,
    ),
    ...when(
      /b3|jaeger|xray|ottrace/.test(values.text("openTelemetry.propagators")),
      "ignored-value",
      "openTelemetry.propagators is ignored. Cladding reads the traceparent header, and passes other trace headers on unchanged.",
    ),
    ...Object.entries(IGNORED).flatMap(([path, advice]) =>
      when(values.flag(path), "ignored-value", `${path} is ignored. ${advice}`),
    ),
  ];
}
