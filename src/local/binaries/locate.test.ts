import { once } from "node:events";
import { readdirSync, readFileSync, rmSync } from "node:fs";
import { createServer, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { basename, join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { scratch, succeed } from "../../../test/support/commands.ts";
import { sha256 } from "../../base/data.ts";
import { programGroups } from "./versions.ts";
import { locateBinaries } from "./locate.ts";

type Fault = (response: ServerResponse, content: Buffer, attempt: number) => void;

const script = (name: string) => Buffer.from(`#!/bin/sh\necho ${name}\n#${"padding".repeat(30_000)}\n`);
const whole: Fault = (response, content) => void response.end(content);
const interrupted: Fault = (response, content) => {
  response
    .writeHead(200, { "content-length": content.length })
    .write(content.subarray(0, 70_000), () => response.destroy());
};

/**
 * Sets up an environment with no programs, and a release server that sends kube-apiserver through `fault`.
 */
async function machine(fault: Fault = whole) {
  const files = scratch();
  const etcd = programGroups({})[0]!.release("etcd");
  files.file(etcd.member!, script("etcd"), 0o755);
  await succeed(["tar", "-czf", "etcd.tar.gz", etcd.member!], { cwd: files.dir });
  const tarball = readFileSync(join(files.dir, "etcd.tar.gz"));

  const requests: string[] = [];
  const server = createServer(({ url = "" }, response) => {
    const name = basename(url);
    requests.push(name);
    if (name === "SHA256SUMS")
      response.end(`${"0".repeat(64)}  other.zip\n${sha256(tarball)}  ${basename(etcd.url)}\n`);
    else if (url.startsWith("/etcd")) response.writeHead(302, { location: "/elsewhere/tarball" }).end();
    else if (name === "tarball") response.end(tarball);
    else if (name.endsWith(".sha256")) response.end(sha256(script(name.replace(".sha256", ""))));
    else
      (name === "kube-apiserver" ? fault : whole)(
        response,
        script(name),
        requests.filter((each) => each === name).length,
      );
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => (server.close().closeAllConnections(), files.remove()));

  const origin = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const env = {
    PATH: join(files.dir, "path"),
    XDG_CACHE_HOME: files.dir,
    CLADDING_KUBERNETES_MIRROR: origin,
    CLADDING_ETCD_MIRROR: `${origin}/etcd`,
  };
  const [steps, bytes, stop] = [[] as string[], [] as number[][], new AbortController()];
  const progress = {
    step: (text: string) => void steps.push(text),
    bytes: (...counts: number[]) => void bytes.push(counts),
  };
  return {
    files,
    requests,
    steps,
    bytes,
    stop,
    locate: () => locateBinaries({ env, progress, signal: stop.signal }),
    cached: () => readdirSync(join(files.dir, "cladding/bin"), { recursive: true }).join(" "),
  };
}

describe.runIf(process.platform === "linux")("downloads", () => {
  test("show progress, install programs that run, and happen once", async () => {
    const { locate, requests, steps, bytes } = await machine();
    const binaries = await locate();
    for (const [name, path] of Object.entries(binaries)) expect(await succeed([path])).toBe(`${name}\n`);
    expect(steps.filter((step) => step.startsWith("Downloading"))).toHaveLength(5);
    expect(bytes.some(([received, total]) => received! < total!)).toBe(true);
    expect(bytes.at(-1)).toEqual([script("kubectl").length, script("kubectl").length]);

    requests.length = 0;
    expect([await locate(), requests]).toEqual([binaries, []]);
    rmSync(binaries["kube-scheduler"]);
    expect(await succeed([(await locate())["kube-scheduler"]])).toBe("kube-scheduler\n");
  });

  test("are tried again after an interruption", async () => {
    const { locate, steps } = await machine((...args) => (args[2] === 1 ? interrupted : whole)(...args));
    expect(readFileSync((await locate())["kube-apiserver"])).toEqual(script("kube-apiserver"));
    expect(steps).toContainEqual(expect.stringContaining("Trying again"));
  });

  test.each<[string, Fault, RegExp]>([
    ["is always interrupted", interrupted, /could not be downloaded/],
    [
      "is corrupt",
      (response, content) => void response.end(content.subarray(1)),
      /its SHA-256 is \w+, but \w+ was published/,
    ],
    ["is not there", (response) => void response.writeHead(404).end(), /answered 404/],
  ])("of a file that %s report the cause and the fix, and leave no partial file", async (_, fault, cause) => {
    const { locate, cached } = await machine(fault);
    const message = await locate().catch((error: Error) => error.message);
    expect(message).toMatch(cause);
    expect(message).toMatch(/^kube-apiserver is not installed[^]*put it on PATH/);
    expect(cached()).not.toMatch(/kube-apiserver|scratch/);
  });

  test("leave no partial file after Ctrl-C", async () => {
    const { locate, cached, stop } = await machine(
      (response, content) => void response.write(content.subarray(0, 70_000), () => stop.abort()),
    );
    await expect(locate()).rejects.toThrow("aborted");
    expect(cached()).not.toMatch(/kube-apiserver|scratch/);
  });

  test("are skipped for recent programs on PATH, and are the fallback when conda fails", async () => {
    const { locate, files, steps } = await machine();
    for (const name of ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"]) {
      files.file(`path/${name}`, "#!/bin/sh\necho Kubernetes v1.29.0", 0o755);
    }
    files.file("path/micromamba", "#!/bin/sh\necho offline; exit 1", 0o755);
    expect(await locate()).toMatchObject({
      etcd: join(files.dir, "path/etcd"),
      "kube-apiserver": expect.stringContaining("cladding/bin"),
    });
    expect(steps.join("\n")).toMatch(
      /older than Kubernetes 1.32[^]*micromamba could not install them: offline/,
    );
  });
});
