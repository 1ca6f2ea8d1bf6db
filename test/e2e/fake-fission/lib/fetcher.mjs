/** The fake Fission's fetcher. */

/** @import { FetchRequest, Handler, Package } from "./types.js" */
import { Buffer } from "node:buffer";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { argv } from "node:process";
import { URL } from "node:url";
import { derivedKeys, keysFromEnv, sha256 } from "./auth.mjs";
import {
  ConnectError,
  jsonOf,
  NOT_FOUND,
  OK,
  send,
  serve,
  StatusError,
  succeeded,
  verified,
} from "./http.mjs";
import { get, ownNamespace } from "./kube.mjs";
import { exitOnSigterm, randomName, report, sleep } from "./process.mjs";
import { archive, extract, isZip } from "./zip.mjs";

const shared = argv.at(-1) ?? "";
const [storageKey] = keysFromEnv("FISSION_STORAGE_KEY");
const toStorage = storageKey
  ? { key: storageKey, headers: { "x-fission-auth-namespace": ownNamespace } }
  : { key: derivedKeys("storagesvc")[0], headers: {} };

/** @param {FetchRequest["package"]} ref @returns {Promise<Package>} */
const packageAt = (ref, triesLeft = 5) =>
  get("packages", ref).catch((error) => {
    if (triesLeft === 1) throw new StatusError(500, String(error));
    return sleep(100).then(() => packageAt(ref, triesLeft - 1));
  });

/** A failed download is not retried, here or by callers. @param {Package["spec"]["source"]} source */
async function contentOf({ literal, url = "", checksum } = {}) {
  if (literal) return Buffer.from(literal, "base64");
  try {
    const signing = new URL(url).pathname.startsWith("/v1/archive") ? toStorage : {};
    const { body } = succeeded(await send(url, { method: "GET", ...signing }));
    if (checksum?.sum && checksum.sum !== sha256(body)) throw new Error("The checksum does not match");
    return body;
  } catch (error) {
    throw new StatusError(400, `Could not download ${url}: ${error}`);
  }
}

/** @param {FetchRequest} request */
async function fetchFiles({ fetchType, filename, keeparchive, secretList, configMapList, package: ref }) {
  const { spec, status } = await packageAt(ref);
  const target = join(shared, filename);
  if (!existsSync(target)) {
    if (fetchType === 1 && !["succeeded", "none"].includes(status?.buildstatus ?? ""))
      throw new Error(`The Package ${ref.name} is not built`);
    const content = await contentOf(fetchType === 0 ? spec.source : spec.deployment);
    if (isZip(content) && !keeparchive) extract(content, target);
    else writeFileSync(target, content, { mode: 0o755 });
  }
  const wanted = /** @type {const} */ ([
    ["secrets", "/secrets", "base64", secretList],
    ["configmaps", "/configs", "utf8", configMapList],
  ]);
  for (const [kind, root, encoding, refs] of wanted) {
    for (const { metadata, data = {} } of await Promise.all((refs ?? []).map((each) => get(kind, each)))) {
      const folder = join(root, metadata.namespace, metadata.name);
      mkdirSync(folder, { recursive: true });
      for (const [key, value] of Object.entries(data))
        writeFileSync(join(folder, key), value, { encoding, mode: 0o750 });
    }
  }
  return OK;
}

/** @param {{ FetchReq: FetchRequest, LoadReq: { envVersion: number } }} request */
async function specialize({ FetchReq, LoadReq }) {
  await fetchFiles(FetchReq);
  const [path, type, body] =
    LoadReq.envVersion < 2
      ? ["/specialize", "text/plain", ""]
      : ["/v2/specialize", "application/json", LoadReq];
  for (let attempt = 0; ; await sleep(attempt++ * 1000)) {
    try {
      succeeded(await send(`http://127.0.0.1:8888${path}`, { headers: { "content-type": type }, body }));
      return OK;
    } catch (error) {
      if (!(error instanceof ConnectError) || attempt === 29) throw error;
    }
  }
}

/** @param {{ filename: string, storagesvcurl: string, archivepackage: boolean }} request */
async function upload({ filename, storagesvcurl, archivepackage }) {
  const content = (archivepackage ? archive : readFileSync)(join(shared, filename));
  const boundary = randomName(60);
  const opening = `--${boundary}\r\nContent-Disposition: form-data; name="uploadfile"; filename="${filename}"\r\n\r\n`;
  const body = Buffer.concat([Buffer.from(opening), content, Buffer.from(`\r\n--${boundary}--\r\n`)]);
  const form = {
    "content-type": `multipart/form-data; boundary=${boundary}`,
    "x-file-size": String(content.length),
  };
  const url = `${storagesvcurl}/v1/archive`;
  const response = await send(url, { ...toStorage, headers: { ...toStorage.headers, ...form }, body });
  if (response.status !== 200)
    throw new Error(`Could not upload: status ${response.status}: ${response.body}`);
  const archiveDownloadUrl = `${url}?id=${encodeURIComponent(jsonOf(response).id)}`;
  return { status: 200, body: { archiveDownloadUrl, checksum: { type: "sha256", sum: sha256(content) } } };
}

let isReady = !argv.includes("-specialize-on-startup");

/** @type {Record<string, Handler>} */
const ROUTES = {
  "/healthz": () => OK,
  "/readiness-healthz": () => (isReady ? OK : { status: 503 }),
  "/specialize": (request) => specialize(jsonOf(request)),
  "/fetch": (request) => fetchFiles(jsonOf(request)),
  "/upload": (request) => upload(jsonOf(request)),
};

// If there is a namespace key, the service key is not accepted.
const keys =
  [keysFromEnv("FISSION_FETCHER_KEY"), derivedKeys("fetcher")].find((each) => each.length > 0) ?? [];
exitOnSigterm();
serve(
  8000,
  verified(
    () => keys,
    ["/healthz", "/readiness-healthz"],
    (request, url) => ROUTES[url.pathname]?.(request, url) ?? NOT_FOUND,
  ),
);
if (!isReady)
  specialize(JSON.parse(argv[argv.indexOf("-specialize-request") + 1] ?? "")).then(
    () => (isReady = true),
    report,
  );
