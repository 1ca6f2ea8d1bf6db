/** Tests which specs the CRDs and admission policies reject and accept. */

import { expect, test } from "vitest";
import { Environments, Functions, Packages, QueueTriggers, WatchTriggers } from "../../src/api/kinds.ts";
import type { Kind, KubeObject } from "../../src/kube/objects.ts";
import { cluster } from "../support/fixtures.ts";

const create = (kind: Kind, spec: object) =>
  cluster.kube.create(
    kind as Kind<KubeObject & { spec: object }>,
    { metadata: { namespace: "team-a", name: "sample" }, spec },
    { dryRun: "All" },
  );

const [own, foreign] = [
  { namespace: "team-a", name: "x" },
  { namespace: "team-b", name: "x" },
];
const keys = { name: "fission-internal-auth" };
const fn = { environment: own, package: {} };
const functionref = { type: "name", name: "x" };
const queue = { messageQueueType: "kafka", topic: "in" };
const runtime = (more: object) => ({ version: 3, runtime: { image: "image", ...more } });
const volume = (source: object) => runtime({ podspec: { volumes: [{ name: "v", ...source }] } });

test.each<[string, Kind, object]>([
  ["spec.environment must stay", Functions, { ...fn, environment: foreign }],
  ["spec.package.packageref must stay", Functions, { ...fn, package: { packageref: foreign } }],
  ["spec.secrets must stay", Functions, { ...fn, secrets: [own, { ...foreign, name: "y" }] }],
  ["spec.configmaps must stay", Functions, { ...fn, configmaps: [foreign] }],
  [
    "Cladding's keys",
    Functions,
    { ...fn, podspec: { containers: [{ name: "c", envFrom: [{ secretRef: keys }] }] } },
  ],
  ["spec.environment must stay", Packages, { environment: foreign }],
  [
    "256 KiB at most",
    Packages,
    { environment: own, deployment: { literal: Buffer.alloc(262_145).toString("base64") } },
  ],
  ["trigger's own namespace", WatchTriggers, { namespace: "team-b", type: "pod", functionref }],
  [
    "Cladding's keys",
    Environments,
    runtime({ container: { env: [{ name: "K", valueFrom: { secretKeyRef: { ...keys, key: "k" } } }] } }),
  ],
  [
    "Cladding's keys",
    Environments,
    { ...runtime({}), builder: { podspec: { initContainers: [{ envFrom: [{ secretRef: keys }] }] } } },
  ],
  ["Cladding's keys", Environments, volume({ secret: { secretName: keys.name } })],
  ["Cladding's keys", Environments, volume({ projected: { sources: [{ secret: keys }] } })],
  [
    "in the fetcher alone",
    Environments,
    volume({ projected: { sources: [{ serviceAccountToken: { path: "t" } }] } }),
  ],
  [
    "in the fetcher alone",
    Environments,
    runtime({ container: { volumeMounts: [{ name: "fission-fetcher-sa-token" }] } }),
  ],
  [
    "named after the Environment",
    Environments,
    runtime({ podspec: { containers: [{ name: "other", image: "image" }] } }),
  ],
  ["messageQueueType must be", QueueTriggers, { ...queue, messageQueueType: "redis" }],
  ["a topic has", QueueTriggers, { ...queue, respTopic: "-bad" }],
  ["podspec may set only", QueueTriggers, { ...queue, podspec: { hostAliases: [{ ip: "127.0.0.1" }] } }],
  [
    "podspec may set only",
    QueueTriggers,
    { ...queue, podspec: { containers: [{ name: "sample", image: "theirs" }] } },
  ],
])("rejects with: %s", async (message, kind, spec) => {
  await expect(create(kind, spec)).rejects.toThrow(message);
});

test.each<[string, Kind, object]>([
  [
    "empty namespaces",
    Functions,
    {
      environment: { namespace: "", name: "x" },
      package: { packageref: { name: "x" } },
      secrets: [{ name: "x" }],
      configmaps: null,
    },
  ],
  [
    "a literal of exactly 256 KiB",
    Packages,
    { environment: own, deployment: { literal: Buffer.alloc(262_144).toString("base64") } },
  ],
  [
    "a cloud's token",
    Environments,
    volume({ projected: { sources: [{ serviceAccountToken: { path: "t", audience: "cloud" } }] } }),
  ],
  [
    "the runtime under its own name",
    Environments,
    runtime({ podspec: { containers: [{ name: "sample", image: "image" }] } }),
  ],
  [
    "a KEDA queue",
    QueueTriggers,
    {
      mqtkind: "keda",
      messageQueueType: "redis",
      topic: "/any/",
      podspec: { containers: [{ name: "sample", resources: {} }] },
    },
  ],
])("accepts %s", async (_, kind, spec) => {
  await expect(create(kind, spec)).resolves.toMatchObject({ spec });
});
