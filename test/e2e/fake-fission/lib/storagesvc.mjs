// Archives on a volume. An id is the file's absolute path.
/** @import { Call, Handler } from "./types.js" */
import { randomUUID } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { derivedKeys, isSignedBy } from "./auth.mjs";
import { NOT_FOUND, OK, serve, verified } from "./http.mjs";
import { knowsTenants } from "./namespaces.mjs";

const ROOT = "/fission/fission-functions";
const TENANTS = `${ROOT}/_tenant_`;

/** @param {Call} call */
const claimedBy = ({ headers }) => String(headers["x-fission-auth-namespace"] ?? "");

/** @param {Call} call */
const tenantKeys = (call) =>
  knowsTenants && claimedBy(call) ? derivedKeys("storagesvc", claimedBy(call)) : [];

/** @param {Call} call @param {string} folder */
function store({ headers, body }, folder) {
  const [, boundary] = /boundary="?([^";]+)/.exec(headers["content-type"] ?? "") ?? [];
  const field = body.indexOf('name="uploadfile"');
  if (!boundary || field < 0 || !headers["x-file-size"]) return { status: 400 };
  const start = body.indexOf("\r\n\r\n", field) + 4;
  const id = join(folder, randomUUID());
  writeFileSync(id, body.subarray(start, body.indexOf(`\r\n--${boundary}`, start)));
  return { status: 200, body: { id } };
}

/** @type {Handler} */
function handle(call, { pathname, searchParams }) {
  if (pathname !== "/v1/archive") return pathname === "/healthz" ? OK : NOT_FOUND;
  const home = isSignedBy(tenantKeys(call), call) ? join(TENANTS, claimedBy(call)) : ROOT;
  mkdirSync(home, { recursive: true });
  if (call.method === "POST") return store(call, home);

  const id = searchParams.get("id");
  if (!id) {
    const paths = readdirSync(home, { recursive: true, encoding: "utf8" }).map((each) => join(home, each));
    return { status: 200, body: paths.filter((path) => statSync(path).isFile()) };
  }
  // Every tenant can reach what is unscoped.
  const path = resolve(ROOT, id);
  const isFound =
    path.startsWith(path.startsWith(`${TENANTS}/`) ? `${home}/` : `${ROOT}/`) && existsSync(path);
  if (!isFound) return call.method === "DELETE" ? { status: 400 } : NOT_FOUND;
  if (call.method !== "DELETE")
    return { status: 200, headers: { "x-fission-storagetype": "local" }, body: readFileSync(path) };
  rmSync(path);
  return OK;
}

const serviceKeys = derivedKeys("storagesvc");
serve(
  8000,
  verified((call) => [...tenantKeys(call), ...serviceKeys], ["/healthz"], handle),
);
