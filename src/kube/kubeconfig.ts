/** Loads kubeconfig files. */

import { readFile } from "node:fs/promises";
import { dirname, resolve } from "node:path";
import { parse, YAMLParseError } from "yaml";
import { isRecord } from "../base/data.ts";
import { ignoreMissing, messageOf, UserError } from "../base/errors.ts";
import { bearer, tokenFromFile, type RestConfig, type Credentials } from "./rest-config.ts";
import { runExecPlugin, type ExecPlugin } from "./exec-plugin.ts";

interface Sections {
  context: { cluster?: string; user?: string; namespace?: string };
  cluster: {
    server?: string;
    "certificate-authority"?: string;
    "certificate-authority-data"?: string;
    "insecure-skip-tls-verify"?: boolean;
    "tls-server-name"?: string;
    "proxy-url"?: string;
  };
  user: {
    token?: string;
    tokenFile?: string;
    "client-certificate"?: string;
    "client-certificate-data"?: string;
    "client-key"?: string;
    "client-key-data"?: string;
    as?: string;
    "as-groups"?: string[];
    exec?: ExecPlugin;
    "auth-provider"?: unknown;
  };
}

interface File {
  dir: string;
  content: Record<string, unknown>;
}

/** A kubeconfig entry, with the folder that its relative paths are resolved against. */
type Entry<S extends keyof Sections> = Sections[S] & { dir: string };

/** Merges kubeconfig files as kubectl does: missing files are skipped, and the first to define a name wins. */
export async function loadKubeconfig(paths: string[], contextName?: string): Promise<RestConfig> {
  const files = (await Promise.all(paths.map(readKubeconfig))).filter((file) => file !== undefined);
  const source = paths.join(", ");
  if (files.length === 0) {
    throw new UserError(
      `There is no kubeconfig at ${source}. Set KUBECONFIG, or start a cluster with "clad local up".`,
    );
  }

  const current = contextName ?? files.map((file) => file.content["current-context"]).find(Boolean);
  if (typeof current !== "string")
    throw new UserError(`${source} has no current context. Pass --kube-context.`);

  const find = <S extends keyof Sections>(section: S, name: string | undefined): Entry<S> => {
    const entry = findEntry(files, section, name);
    if (entry) return entry;
    throw new UserError(`${source} has no ${section} "${name ?? ""}". See "kubectl config get-contexts".`);
  };
  const context = find("context", current);
  const cluster = find("cluster", context.cluster);
  const user = context.user ? find("user", context.user) : { dir: "" };

  const given = cluster.server ?? "";
  const server = given.includes("://") ? given : `http://${given}`;
  const protocol = URL.parse(server)?.protocol;
  if (protocol !== "https:" && protocol !== "http:")
    throw new UserError(
      `The server of context "${current}" must be a URL that starts with https:// or http://.`,
    );
  const ca = await readPem(
    cluster.dir,
    cluster["certificate-authority-data"],
    cluster["certificate-authority"],
  );
  return {
    server,
    context: current,
    proxyUrl: cluster["proxy-url"],
    namespace: context.namespace || "default",
    tls: {
      ca,
      servername: cluster["tls-server-name"],
      rejectUnauthorized: !cluster["insecure-skip-tls-verify"],
    },
    // As with kubectl, no credentials go over plain HTTP. "kubectl proxy" adds its own.
    credentials: async () =>
      impersonating(user, protocol === "https:" ? await credentialsOf(user, { server, ca }) : {}),
  };
}

async function readKubeconfig(path: string): Promise<File | undefined> {
  const text = await readFile(path, "utf8").catch(ignoreMissing);
  if (text === undefined) return undefined;
  try {
    const content: unknown = parse(text.replace(/\r\n?/g, "\n"), { logLevel: "error" });
    return { dir: dirname(path), content: isRecord(content) ? content : {} };
  } catch (error) {
    // The parser's own message quotes the line, which may hold a token.
    const line = error instanceof YAMLParseError ? ` at line ${error.linePos?.[0].line ?? 1}` : "";
    throw new UserError(`${path} is not valid YAML${line}. Fix it, or point KUBECONFIG at another file.`);
  }
}

function findEntry<S extends keyof Sections>(files: File[], section: S, name?: string): Entry<S> | undefined {
  for (const { dir, content } of files) {
    const entries: unknown = content[`${section}s`];
    const entry: unknown =
      Array.isArray(entries) && entries.find((item) => isRecord(item) && item.name === name);
    if (isRecord(entry)) return { ...(entry[section] as Sections[S]), dir };
  }
  return undefined;
}

async function readPem(dir: string, data?: string, path?: string): Promise<string | undefined> {
  if (data) return Buffer.from(data, "base64").toString();
  if (!path) return undefined;
  return readFile(resolve(dir, path), "utf8").catch((error: unknown) => {
    throw new UserError(`The kubeconfig names a file that cannot be read: ${messageOf(error)}`);
  });
}

async function credentialsOf(
  user: Entry<"user">,
  cluster: { server: string; ca?: string },
): Promise<Credentials> {
  if (user["auth-provider"]) {
    throw new UserError(
      "The kubeconfig uses auth-provider, which is not supported. Use an exec plugin instead.",
    );
  }
  const certificate = {
    cert: await readPem(user.dir, user["client-certificate-data"], user["client-certificate"]),
    key: await readPem(user.dir, user["client-key-data"], user["client-key"]),
  };
  if (user.tokenFile) return { ...certificate, ...(await tokenFromFile(resolve(user.dir, user.tokenFile))) };
  if (user.exec && !user.token && !certificate.cert) return runExecPlugin(user.exec, user.dir, cluster);
  return { ...certificate, headers: bearer(user.token) };
}

function impersonating(user: Entry<"user">, credentials: Credentials): Credentials {
  if (!user.as) return credentials;
  const headers = { "impersonate-user": user.as, "impersonate-group": user["as-groups"] ?? [] };
  return { ...credentials, headers: { ...credentials.headers, ...headers } };
}
