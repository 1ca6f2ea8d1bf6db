import { expect, test } from "vitest";
import { settings } from "../../../test/support/pod-settings.ts";
import type { Environment } from "../../api/kinds.ts";
import { desiredPool, environmentRevision } from "./desired.ts";
import { isUpToDate } from "../../api/pods/status.ts";
import { unsafeSetting } from "../../api/pods/security.ts";

type Runtime = Partial<Environment["spec"]["runtime"]>;

function environment(runtime: Runtime = {}, { uid = "first", poolsize = 1, labels = {} } = {}) {
  return {
    metadata: { namespace: "ns", name: "node", uid, resourceVersion: "1", labels },
    spec: { version: 3, poolsize, runtime: { image: "node", ...runtime } },
  };
}
const podOf = (runtime: Runtime) =>
  desiredPool(environment(runtime), undefined, settings).spec!.template.spec!;

test("only the fetcher gets the token and the keys, and the keys are not optional", () => {
  const pod = podOf({});
  expect(pod.automountServiceAccountToken).toBe(false);
  expect(pod.containers.map(({ volumeMounts }) => volumeMounts!.map(({ name }) => name))).toEqual([
    ["userfunc", "secrets", "configmaps"],
    ["userfunc", "secrets", "configmaps", "fission-fetcher-sa-token", "cladding-keys"],
  ]);
  expect(pod.volumes!.at(-1)!.secret).toEqual({ secretName: "fission-internal-auth" });
});

test("overrides merge by name, and can size the fetcher but not replace it", () => {
  const resources = { limits: { memory: "1Gi" } };
  const pod = podOf({
    container: { name: "main", image: "", env: [{ name: "A" }] },
    podspec: {
      nodeSelector: { disk: "ssd" },
      automountServiceAccountToken: true,
      containers: [
        { name: "sidecar" },
        { name: "fetcher", image: "theirs", command: ["sh"], resources },
        { name: "main", env: [{ name: "B" }] },
      ],
    },
  });
  expect(pod).toMatchObject({ nodeSelector: { disk: "ssd" }, automountServiceAccountToken: false });
  expect(pod.containers).toMatchObject([
    { name: "main", image: "node", env: [{ name: "A" }, { name: "B" }] },
    { name: "fetcher", image: "ours:1", command: ["clad-fetcher"], resources },
    { name: "sidecar" },
  ]);
});

test("the runtime's own preStop hook replaces Cladding's, and a sidecar's does not", () => {
  const lifecycle = { preStop: { sleep: { seconds: 1 } } };
  const hookWith = (name: string) =>
    podOf({ podspec: { containers: [{ name, lifecycle }] } }).containers[0]!.lifecycle!.preStop!;
  expect([hookWith("node"), hookWith("sidecar")].map((hook) => Object.keys(hook))).toEqual([
    ["sleep"],
    ["httpGet"],
  ]);
});

test("a restored Environment keeps its pool's name and selector, and owns it again", () => {
  const [before, after] = ["first", "second"].map((uid) =>
    desiredPool(environment({}, { uid }), undefined, settings),
  );
  expect([after!.metadata!.name, after!.spec!.selector]).toEqual([
    before!.metadata!.name,
    before!.spec!.selector,
  ]);
  expect([isUpToDate(before, before!), isUpToDate(before, after!)]).toEqual([true, false]);
});

test("the revision, on which serving pods roll, follows the runtime alone", () => {
  const revision = environmentRevision(environment());
  expect(environmentRevision(environment({}, { uid: "second", poolsize: 9, labels: { a: "b" } }))).toBe(
    revision,
  );
  expect(environmentRevision(environment({ image: "newer" }))).not.toBe(revision);
});

test("an Environment's labels cannot make a warm pod look like a function's", () => {
  const labels = { team: "a", functionName: "x", "fission.io/served": "true", managed: "false" };
  const given = desiredPool(environment({}, { labels }), undefined, settings).spec!.template.metadata!
    .labels!;
  expect([given.team, given.functionName, given["fission.io/served"], given.managed]).toEqual([
    "a",
    undefined,
    undefined,
    "true",
  ]);
});

test.each<[string, Runtime]>([
  ["hostPID", { podspec: { hostPID: true } }],
  ["privileged", { podspec: { initContainers: [{ name: "x", securityContext: { privileged: true } }] } }],
  [
    "fission-internal-auth",
    { container: { name: "x", envFrom: [{ secretRef: { name: "fission-internal-auth" } }] } },
  ],
  [
    "fission-internal-auth",
    {
      podspec: {
        volumes: [{ name: "x", projected: { sources: [{ secret: { name: "fission-internal-auth" } }] } }],
      },
    },
  ],
  [
    "token",
    {
      podspec: { volumes: [{ name: "x", projected: { sources: [{ serviceAccountToken: { path: "t" } }] } }] },
    },
  ],
  ["cladding-keys", { container: { name: "x", volumeMounts: [{ name: "cladding-keys", mountPath: "/k" }] } }],
])("%s is unsafe", (what, runtime) => {
  expect(unsafeSetting(runtime)).toContain(what);
});

test("warm pods are marked safe to evict, unless their Environment says otherwise", () => {
  const key = "cluster-autoscaler.kubernetes.io/safe-to-evict";
  const markOf = (annotations: Record<string, string>) => {
    const env = environment();
    const pool = desiredPool({ ...env, metadata: { ...env.metadata, annotations } }, undefined, settings);
    return pool.spec!.template.metadata!.annotations![key];
  };
  expect([markOf({}), markOf({ [key]: "false" })]).toEqual(["true", "false"]);
});
