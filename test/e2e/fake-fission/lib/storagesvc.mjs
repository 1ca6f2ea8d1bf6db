/** The storage service, which keeps archives on a volume. An archive's id is its absolute path. */

/** @import { HttpRequest, Handler } from "./types.js" */
import { randomUUID } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { derivedKeys, isSignedBy } from "./auth.mjs";
import { NOT_FOUND, OK, serve, verified } from "./http.mjs";
import { supportsTenants } from "./namespaces.mjs";

const ROOT = "/fission/fission-functions";
const TENANTS = `${ROOT}/_tenant_`;

/** @param {HttpRequest} request */
const claimedBy = ({ headers }) => String(headers["x-fission-auth-namespace"] ?? "");

/** @param {HttpRequest} request */
const tenantKeys = (request) =>
  supportsTenants && claimedBy(request) ? derivedKeys("storagesvc", claimedBy(request)) : [];

/** @param {HttpRequest} request @param {string} folder */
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
function handle(request, { pathname, searchParams }) {
  if (pathname !== "/v1/archive") return pathname === "/healthz" ? OK : NOT_FOUND;
  const scopeDir = isSignedBy(tenantKeys(request), request) ? join(TENANTS, claimedBy(request)) : ROOT;
  mkdirSync(scopeDir, { recursive: true });
  if (request.method === "POST") return store(request, scopeDir);

  const id = searchParams.get("id");
  if (!id) {
    const paths = readdirSync(scopeDir, { recursive: true, encoding: "utf8" }).map((each) =>
      join(scopeDir, each),
    );
    return { status: 200, body: paths.filter((path) => statSync(path).isFile()) };
  }
  // Every tenant can access archives that belong to no tenant.
  const path = resolve(ROOT, id);
  const isFound =
    path.startsWith(path.startsWith(`${TENANTS}/`) ? `${scopeDir}/` : `${ROOT}/`) && existsSync(path);
  if (!isFound) return request.method === "DELETE" ? { status: 400 } : NOT_FOUND;
  if (request.method !== "DELETE")
    return { status: 200, headers: { "x-fission-storagetype": "local" }, body: readFileSync(path) };
  rmSync(path);
  return OK;
}

const serviceKeys = derivedKeys("storagesvc");
serve(
  8000,
  verified((request) => [...tenantKeys(request), ...serviceKeys], ["/healthz"], handle),
);
