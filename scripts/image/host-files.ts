/**
 * Builds image layers from the programs on this machine, so that building an image needs neither Docker nor a
 * registry.
 */

import { execFileSync, spawnSync } from "node:child_process";
import { existsSync, readdirSync, statSync } from "node:fs";
import { dirname, join, relative, resolve } from "node:path";
import { rootCertificates } from "node:tls";
import { IMAGE_USER } from "../../src/api/names.ts";
import type { Layer, Source } from "./archive.ts";

/** Older C libraries load these by name when they first resolve a host, so `ldd` does not list them. */
const RESOLVERS = ["libnss_dns.so.2", "libnss_files.so.2", "libresolv.so.2"];

export interface Base {
  layer: Layer;
  /** The folders that hold the layer's shared libraries. */
  libraries: string[];
}

export function filesUnder(
  dir: string,
  target = dir,
  keep: (path: string) => boolean = () => true,
): [string, Source][] {
  return readdirSync(dir, { recursive: true, encoding: "utf8" })
    .map((name) => join(dir, name))
    .filter((path) => keep(path) && statSync(path, { throwIfNoEntry: false })?.isFile())
    .map((path) => [join(target, relative(dir, path)), { from: path }]);
}

/**
 * Returns a layer with the programs, and the shared libraries that they and `plugins` need. Each file keeps
 * its path.
 */
export function programs(paths: string[], plugins: string[] = []): Base {
  const listed = spawnSync("ldd", [...paths, ...plugins], { encoding: "utf8" }).stdout;
  const needed = [...listed.matchAll(/(\/\S+) \(0x/g)].map(([, path = ""]) => resolve(path));
  const folders = [...new Set(needed.map((path) => dirname(path)))];
  const resolvers = folders
    .flatMap((dir) => RESOLVERS.map((name) => join(dir, name)))
    .filter((path) => existsSync(path));
  return {
    layer: new Map<string, Source>([
      ...[...paths, ...needed, ...resolvers].map((path): [string, Source] => [path, { from: path }]),
      ["/etc/nsswitch.conf", { text: "hosts: files dns\n" }],
      ["/etc/passwd", { text: `root:x:0:0::/tmp:\ncladding:x:${IMAGE_USER}:${IMAGE_USER}::/tmp:\n` }],
    ]),
    libraries: folders,
  };
}

/** The tools that shell scripts commonly call. Any that this machine lacks are left out. */
const SHELL_TOOLS =
  "sh bash awk base64 basename cat chmod cp cut date dirname du env find grep gzip head ln ls mkdir mktemp mv " +
  "printf readlink rm sed seq sha256sum sleep sort tail tar tee touch tr uname uniq wc xargs";

export function shellBase(): Base {
  const tools = SHELL_TOOLS.split(" ").flatMap((name) => {
    const from = [`/usr/bin/${name}`, `/bin/${name}`].find((path) => existsSync(path));
    return from ? [{ name, from }] : [];
  });
  const base = programs(
    [],
    tools.map(({ from }) => from),
  );
  for (const { name, from } of tools)
    base.layer.set(`/usr/bin/${name}`, { from }).set(`/bin/${name}`, { link: `/usr/bin/${name}` });
  return base;
}

export const CA_FILE = "/etc/ssl/certs/ca-certificates.crt";

/**
 * Returns what users' code needs: a shell, tini to reap orphaned processes, and Mozilla's CA certificates.
 * CAs that were added to this machine are left out.
 */
export function userCodeBase(tini: string | undefined): Base {
  if (!tini)
    throw new Error("There is no tini on PATH. Install it (on Debian: apt install tini), or pass --tini.");
  const [shell, init] = [shellBase(), programs([], [tini])];
  const layer: Layer = new Map([...shell.layer, ...init.layer]);
  layer.set("/usr/bin/tini", { from: tini }).set(CA_FILE, { text: `${rootCertificates.join("\n")}\n` });
  return { layer, libraries: [...shell.libraries, ...init.libraries] };
}

/** Returns the files of the npm that was installed with `node`. */
export function npmFiles(node: string): [string, Source][] {
  const npm = join(dirname(nodePath(node)), "../lib/node_modules/npm");
  if (!existsSync(npm)) throw new Error(`There is no ${npm}. Pass --node with a build from nodejs.org.`);
  const target = "/usr/local/lib/node_modules/npm";
  return [
    ...filesUnder(npm, target, (path) => !/^(docs|man)\//.test(relative(npm, path))),
    ...["npm", "npx"].map((name): [string, Source] => [
      `/usr/local/bin/${name}`,
      { link: `${target}/bin/${name}-cli.js` },
    ]),
  ];
}

function nodePath(node: string): string {
  return execFileSync(node, ["-p", "process.execPath"], { encoding: "utf8" }).trim();
}

/** Returns a layer with Node.js as `/usr/local/bin/node`. */
export function nodeBase(node: string): Base {
  const path = nodePath(node);
  const base = programs([path]);
  // A Linux distribution's build of Node.js depends on files that `ldd` does not list.
  if ([...base.layer.keys()].some((file) => /^(\/usr)?\/lib.*\/libnode\.so/.test(file))) {
    throw new Error(
      `${path} is not self-contained. Pass --node with a build from nodejs.org, or use the Dockerfile.`,
    );
  }
  if (!base.layer.has("/usr/local/bin/node")) base.layer.set("/usr/local/bin/node", { link: path });
  return base;
}

/**
 * Returns a layer with Python as `/usr/local/bin/python3`, its standard library, the packages in the folder
 * `packages`, and the shared libraries that they need. Python finds the packages without PYTHONPATH, which an
 * Environment can replace.
 */
export function pythonBase(python: string, packages: string): Base {
  const describe =
    "import os, site, sys, sysconfig; " +
    "print(os.path.realpath(sys.executable), sysconfig.get_path('stdlib'), site.getsitepackages([sys.base_prefix])[0], sep='\\n')";
  const described = execFileSync(python, ["-c", describe], { encoding: "utf8" });
  const [interpreter = "", library = "", sitePackages = ""] = described.split("\n");
  const modules = filesUnder(
    library,
    library,
    (path) => !/\/(site-packages|tests?|idlelib|config-[^/]+)\/|\.pyc$/.test(path),
  );
  const base = programs(
    [interpreter],
    [...modules, ...filesUnder(packages)].map(([path]) => path).filter((path) => path.endsWith(".so")),
  );
  if (interpreter !== "/usr/local/bin/python3")
    base.layer.set("/usr/local/bin/python3", { link: interpreter });
  return { ...base, layer: new Map([...base.layer, ...modules, ...filesUnder(packages, sitePackages)]) };
}

const COMPILE = `import importlib.util, json, py_compile, sys
for source, path, output in json.load(sys.stdin):
    py_compile.compile(source, output, path, True, invalidation_mode=py_compile.PycInvalidationMode.CHECKED_HASH)
    print(importlib.util.cache_from_source(path))`;

/**
 * Adds bytecode for a layer's Python modules, which a pod's user could not write. The bytecode is checked by
 * hash, because the files of an image lose their modification times.
 */
export function addBytecode(python: string, layer: Layer, scratch: string): void {
  const modules = [...layer].flatMap(([path, source]) =>
    path.endsWith(".py") && "from" in source ? [[source.from, path, join(scratch, `${path}c`)] as const] : [],
  );
  const paths = execFileSync(python, ["-c", COMPILE], {
    input: JSON.stringify(modules),
    encoding: "utf8",
  }).split("\n");
  modules.forEach(([, , from], i) => layer.set(paths[i] ?? "", { from }));
}
