/** The fake Fission's builder manager, which creates builders and runs builds. */

/** @import { Environment, Package } from "./types.js" */
import { sendWithRetry, jsonOf, RETRY_POLICIES, send, succeeded } from "./http.mjs";
import { cached, create, list, ownNamespace, patch, remove, setStatus } from "./kube.mjs";
import { builderNamespace, listInServedNamespaces, find } from "./namespaces.mjs";
import { isReady, keyFor, keyScheme, ownedBy, probe, selecting, withFetcher } from "./pods.mjs";
import { every, once, randomName, report, waitFor } from "./process.mjs";

/** The builder's name changes with every write to the Environment. @param {Environment} environment */
function builderOf({ metadata: { name, namespace: own, resourceVersion } }) {
  const namespace = builderNamespace(own);
  const labels = {
    envName: name,
    envNamespace: namespace,
    envResourceVersion: resourceVersion,
    owner: "buildermgr",
  };
  return { name: `${name}-${resourceVersion}`, namespace, labels };
}

/** @param {Environment} environment */
async function ensureBuilder(environment) {
  const metadata = { ...builderOf(environment), ownerReferences: ownedBy("Environment", environment) };
  const { namespace, labels } = metadata;
  const { image, container } = environment.spec.builder ?? {};
  const readinessProbe = probe("/healthz", 8001, 5, 2);
  const main = { ...container, name: "builder", image, command: ["/builder", "/packages"], readinessProbe };
  const annotations = { ...environment.metadata.annotations, ...(await keyScheme(namespace)) };
  const ports = [
    { name: "fetcher-port", port: 8000 },
    { name: "builder-port", port: 8001 },
  ];
  const specs = {
    services: { selector: labels, ports },
    deployments: selecting(labels, annotations, await withFetcher(namespace, main, { isBuilder: true })),
  };
  for (const [kind, spec] of Object.entries(specs)) {
    for (const { metadata: other } of await list(kind, namespace)) {
      const { owner, envName, envResourceVersion } = other.labels ?? {};
      if (
        owner === labels.owner &&
        envName === labels.envName &&
        envResourceVersion !== labels.envResourceVersion
      )
        await remove(kind, other);
    }
    await create(kind, { metadata, spec });
  }
}

const REASONS = {
  pending: "BuildPending",
  running: "BuildRunning",
  succeeded: "BuildSucceeded",
  failed: "BuildFailed",
  none: "NoBuildRequired",
};

/** @param {Package} pkg @param {keyof typeof REASONS} buildstatus */
function moveTo(pkg, buildstatus, buildlog = "") {
  /** @type {[boolean, string]} */
  const condition = [["succeeded", "none"].includes(buildstatus), REASONS[buildstatus]];
  const fields = { buildstatus, buildlog, lastUpdateTimestamp: new Date() };
  return setStatus("packages", pkg, { BuildSucceeded: condition, Ready: condition }, fields);
}

/** @param {Package} pkg */
async function runBuild(pkg) {
  const environment = await find("environments", pkg.spec.environment);
  if (!environment) throw new Error("The Environment was not found");
  const { name, namespace, labels } = builderOf(environment);
  const pod = await waitFor("a builder", Infinity, async () =>
    (await cached("pods", namespace, labels)).find(isReady),
  );
  await moveTo(pkg, "running");

  const [host, key] = [`http://${name}.${namespace}`, keyFor("builder", pod)];
  /** @param {string} path @param {object} body */
  const postToFetcher = async (path, body) =>
    succeeded(
      await sendWithRetry(RETRY_POLICIES.fetcher, `${host}:8000${path}`, {
        key: keyFor("fetcher", pod),
        body,
      }),
    );
  const filename = `${pkg.metadata.name}-${randomName(6)}`;
  try {
    await postToFetcher("/fetch", { fetchType: 0, package: pkg.metadata, filename });
    const body = {
      srcPkgFilename: filename,
      command: pkg.spec.buildcmd || environment.spec.builder?.command,
    };
    const built = jsonOf(
      succeeded(await sendWithRetry(RETRY_POLICIES.service, `${host}:8001/`, { key, body })),
    );
    const target = {
      storagesvcurl: `http://storagesvc.${ownNamespace}`,
      archivepackage: !environment.spec.keeparchive,
    };
    return {
      ...built,
      ...jsonOf(await postToFetcher("/upload", { filename: built.artifactFilename, ...target })),
    };
  } finally {
    await send(`${host}:8001/clean?name=${filename}`, { method: "DELETE", key }).catch(report);
  }
}

/** @param {Package} pkg */
async function build(pkg) {
  const { namespace, name, resourceVersion } = pkg.metadata;
  const { archiveDownloadUrl: url, checksum, buildLogs } = await runBuild(pkg);
  for (const { metadata, spec } of await list("functions", namespace)) {
    if (spec.package.packageref?.name !== name) continue;
    await patch("functions", metadata, {
      spec: { package: { packageref: { resourceversion: resourceVersion } } },
    });
  }
  await patch("packages", pkg.metadata, { spec: { deployment: { type: "url", url, checksum } } });
  await moveTo(pkg, "succeeded", buildLogs);
}

/** @param {Package} pkg */
function firstStatus({ spec: { deployment, source } }) {
  if (deployment?.literal || deployment?.url) return "none";
  return source?.literal || source?.url ? "pending" : "failed";
}

const building = new Set();
let isStartingUp = true;

void every(250, async () => {
  const [environments, packages] = await Promise.all([
    listInServedNamespaces("environments"),
    listInServedNamespaces("packages"),
  ]);
  for (const each of environments.filter(({ spec }) => spec.version >= 2 && spec.builder?.image))
    once([each.metadata.uid, each.metadata.generation], () => ensureBuilder(each));
  for (const pkg of packages.filter(({ metadata }) => !building.has(metadata.uid))) {
    const {
      metadata: { uid, resourceVersion },
      status: { buildstatus } = {},
    } = pkg;
    if (!buildstatus) once([uid], () => moveTo(pkg, firstStatus(pkg)));
    if (buildstatus !== "pending" && !(buildstatus === "running" && isStartingUp)) continue;
    once([uid, "build", resourceVersion], async () => {
      building.add(uid);
      await build(pkg)
        .catch((error) => moveTo(pkg, "failed", String(error)))
        .finally(() => building.delete(uid));
    });
  }
  isStartingUp = false;
});
