/** Builds the parts that function pods and builder pods share, and the requests to them. */

/** @import { Environment, Fn, Labels, Meta, Pod, Resource } from "./types.js" */
import { env } from "node:process";
import { derivedKeys } from "./auth.mjs";
import { isDynamic, supportsTenants, served } from "./namespaces.mjs";
import { randomName } from "./process.mjs";

const KEY_SCHEME = "fission.io/auth-key-scheme";
const imagePullPolicy = env.FETCHER_IMAGE_PULL_POLICY;

export const executorInstanceId = randomName(8);

/** @param {string} namespace */
const hasOwnKeys = async (namespace) =>
  isDynamic && Boolean(env.FISSION_INTERNAL_AUTH_SECRET) && (await served()).includes(namespace);

/** @param {string} namespace @returns {Promise<Labels>} */
export const keyScheme = async (namespace) =>
  (await hasOwnKeys(namespace)) ? { [KEY_SCHEME]: "namespace" } : {};

/** @param {string} service @param {Pod} pod */
export function keyFor(service, { metadata: { namespace, annotations } }) {
  const scope = isDynamic && annotations?.[KEY_SCHEME] === "namespace" ? [namespace] : [];
  return derivedKeys(service, ...scope)[0];
}

/** @param {Pod} pod */
export const isReady = ({ metadata, status }) =>
  Boolean(
    status?.podIP && !metadata.deletionTimestamp && status.containerStatuses?.every(({ ready }) => ready),
  );

/** @param {string} kind @param {Resource} owner */
export const ownedBy = (kind, { metadata: { name, uid } }) =>
  env.DISABLE_OWNER_REFERENCES === "true"
    ? []
    : [{ apiVersion: "fission.io/v1", kind, name, uid, controller: true }];

/** @param {Environment} environment */
export const environmentLabels = ({ metadata: { name, namespace, uid } }) => ({
  environmentName: name,
  environmentNamespace: namespace,
  environmentUid: uid,
});

/** @param {Fn} fn */
export const functionLabels = ({ metadata: { name, namespace, uid } }) => ({
  functionName: name,
  functionNamespace: namespace,
  functionUid: uid,
});

/** @param {Meta} metadata @param {number} limit Both names are truncated if together they reach this length. */
export const shortNames = ({ name, namespace }, limit) =>
  [name, namespace]
    .map((each) => ((name + namespace).length < limit ? each : each.slice(0, limit / 2)))
    .join("-");

/** @param {Fn} fn @param {Environment} environment */
export function specializeRequest({ metadata, spec }, { spec: { version, keeparchive = false } }) {
  const filename = version === 1 ? "user" : "deployarchive";
  const { packageref: { name, namespace, resourceversion } = {}, functionName = "" } = spec.package;
  const lists = { secretList: spec.secrets ?? null, configMapList: spec.configmaps ?? null };
  const ref = { name, namespace, resourceVersion: resourceversion };
  return {
    FetchReq: { fetchType: 1, package: ref, url: "", storagesvcurl: "", filename, keeparchive, ...lists },
    LoadReq: {
      filepath: `/userfunc/${filename}`,
      functionName,
      url: "",
      FunctionMetadata: metadata,
      envVersion: version,
    },
  };
}

/** @param {string} secret @param {string} name @param {string} key @param {string} oldKey */
const fromSecret = (secret, name, key, oldKey, optional = true) => [
  { name, valueFrom: { secretKeyRef: { name: secret, key, optional } } },
  { name: `${name}_OLD`, valueFrom: { secretKeyRef: { name: secret, key: oldKey, optional: true } } },
];

/** @param {string} use @param {boolean} isNeeded */
function namespaceKey(use, isNeeded) {
  const variable = `FISSION_${use.toUpperCase()}_KEY`;
  return supportsTenants
    ? fromSecret("fission-internal-auth-keys", variable, `${use}Key`, `${use}KeyOld`, !isNeeded)
    : [];
}

/** @param {string} path @param {number} port @param {number} initialDelaySeconds @param {number} periodSeconds */
export const probe = (path, port, initialDelaySeconds, periodSeconds) => ({
  httpGet: { path, port },
  initialDelaySeconds,
  periodSeconds,
});

/** Keeps deleted pods running for their whole grace period. @param {number} seconds */
export const preStopSleep = (seconds) =>
  seconds > 0 ? { lifecycle: { preStop: { sleep: { seconds } } } } : {};

const MOUNTS = { secrets: "/secrets", configmaps: "/configs", podinfo: "/etc/podinfo" };
const TOKEN = "fission-fetcher-sa-token";
/** @param {string} path */
const podField = (path) => ({ path, fieldRef: { fieldPath: `metadata.${path}` } });
const TOKEN_SOURCES = [
  { serviceAccountToken: { path: "token", expirationSeconds: 3600 } },
  { configMap: { name: "kube-root-ca.crt", items: [{ key: "ca.crt", path: "ca.crt" }] } },
  { downwardAPI: { items: [podField("namespace")] } },
];
const VOLUMES = [
  ...["userfunc", "secrets", "configmaps"].map((name) => ({ name, emptyDir: {} })),
  { name: "podinfo", downwardAPI: { items: ["name", "namespace"].map(podField) } },
  { name: TOKEN, projected: { sources: TOKEN_SOURCES } },
];

/** @template {{ env?: object[] }} C
 * @param {string} namespace @param {C} main @param {{ isBuilder?: boolean, grace?: number, flags?: string[] }} how */
export async function withFetcher(namespace, main, { isBuilder = false, grace, flags = [] }) {
  const shared = isBuilder ? "/packages" : "/userfunc";
  const needsKeys = await hasOwnKeys(namespace);
  const volumeMounts = Object.entries({ userfunc: shared, ...MOUNTS }).map(([name, mountPath]) => ({
    name,
    mountPath,
  }));
  const common = { imagePullPolicy, volumeMounts, ...preStopSleep(grace ?? 0) };
  const token = { name: TOKEN, mountPath: "/var/run/secrets/kubernetes.io/serviceaccount", readOnly: true };
  const fetcher = {
    ...common,
    name: "fetcher",
    image: env.FETCHER_IMAGE,
    command: ["/fetcher", "-secret-dir", "/secrets", "-cfgmap-dir", "/configs", ...flags, shared],
    env: [
      ...fromSecret("fission-internal-auth", "FISSION_INTERNAL_AUTH_SECRET", "secret", "oldSecret"),
      ...namespaceKey("fetcher", needsKeys),
      ...namespaceKey("storage", false),
    ],
    resources: { requests: { cpu: "10m", memory: "16Mi" } },
    readinessProbe: { ...probe("/readiness-healthz", 8000, 1, 1), failureThreshold: 30 },
    // Node starts more slowly than Go, and on a busy machine the usual three failures would kill it.
    livenessProbe: { ...probe("/healthz", 8000, 1, 5), failureThreshold: 12 },
    volumeMounts: [...volumeMounts, token],
  };
  const mainEnv = [...(main.env ?? []), ...(isBuilder ? namespaceKey("builder", needsKeys) : [])];
  return {
    containers: [{ ...main, ...common, env: mainEnv }, fetcher],
    volumes: VOLUMES,
    serviceAccountName: isBuilder ? "fission-builder" : "fission-fetcher",
    automountServiceAccountToken: false,
    terminationGracePeriodSeconds: grace,
  };
}

/** @param {Environment} environment @param {Record<string, number>} ports */
export const runtimeContainer = ({ metadata: { name }, spec: { runtime } }, ports) => ({
  ...runtime.container,
  name,
  image: runtime.image,
  ports: Object.entries(ports).map(([name, containerPort]) => ({ name, containerPort })),
});

/** @param {Labels} labels @param {Labels | undefined} annotations @param {object} spec */
export const selecting = (labels, annotations, spec) => ({
  selector: { matchLabels: labels },
  template: { metadata: { labels, annotations }, spec },
});
