import { afterEach, describe, expect, test } from "vitest";
import { scratch, type Scratch } from "../../../test/support/commands.ts";
import { messageOf } from "../../base/errors.ts";
import { Diagnostics } from "./model.ts";
import { readSpecs } from "./read.ts";
import { checkReferences, assignNamespace } from "./references.ts";

const CLEAN = `apiVersion: fission.io/v1
kind: DeploymentConfig
name: shop
uid: "0123"
---
apiVersion: fission.io/v1
kind: ArchiveUploadSpec
name: code
include: [cart.js]
---
apiVersion: fission.io/v1
kind: Environment
metadata: { name: node, labels: { release: "1.10", day: "2024-01-02", "y": "no" } }
spec:
  version: 3
  runtime:
    image: node-env
    podspec:
      containers: [{ name: node, env: [{ name: PORT, value: "80" }] }]
      volumes: [{ name: tmp, emptyDir: {} }]
---
apiVersion: fission.io/v1
kind: Package
metadata: { name: cart }
spec:
  environment: { name: node }
  deployment: { url: "archive://code" }
---
apiVersion: fission.io/v1
kind: Function
metadata:
  name: cart
spec:
  environment: { name: node }
  package:
    packageref:
      name: cart
  concurrency: 5
  idletimeout: 0
  streaming: {}
  InvokeStrategy: { StrategyType: execution, ExecutionStrategy: { ExecutorType: poolmgr } }
---
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata: { name: cart }
spec:
  relativeurl: /cart
  methods: [POST]
  functionref: { type: name, name: cart }
`;

const made: Scratch[] = [];
afterEach(() => made.splice(0).forEach((each) => each.remove()));

type Files = Record<string, string | Buffer>;

async function read(files: Files, strict = true) {
  const folder = scratch();
  made.push(folder);
  for (const [name, content] of Object.entries(files)) folder.file(name, content);
  const warnings: string[] = [];
  const local = (text: string) => text.replaceAll(`${folder.dir}/`, "");
  const findings = new Diagnostics({ strict, show: (line) => void warnings.push(local(line)) });
  try {
    const specs = await readSpecs({ specdir: folder.dir }, findings);
    assignNamespace(specs, "team", false, findings);
    checkReferences(specs, findings);
    findings.flush();
    const uploads = specs.uploads.map(({ source: _, ...upload }) => upload);
    return {
      deployment: specs.deployment,
      uploads,
      objects: specs.entries.map(({ object }) => object),
      warnings,
    };
  } catch (error) {
    return { errors: local(messageOf(error)).split("\n").slice(1) };
  }
}

function changed(from: string, to: string): Files {
  expect(CLEAN).toContain(from);
  return { "app.yaml": CLEAN.replace(from, to) };
}

test("a clean file keeps meaningful zeros and empty mappings, and its references get its namespace", async () => {
  const { objects, warnings } = await read({ "app.yaml": CLEAN });
  expect(warnings).toEqual([]);
  expect(objects).toMatchObject([
    { spec: { runtime: { podspec: { volumes: [{ emptyDir: {} }] } } } },
    { metadata: { namespace: "team" }, spec: { environment: { namespace: "team" } } },
    { spec: { idletimeout: 0, streaming: { protocol: "auto" } } },
    { spec: { methods: ["POST"] } },
  ]);
});

test("a Secret that a function lists twice counts once", async () => {
  const { objects } = await read(
    changed("  concurrency", "  secrets: [{ name: a }, { name: b }, { name: a }]\n  concurrency"),
  );
  expect(objects![2]).toMatchObject({ spec: { secrets: [{ name: "a" }, { name: "b" }] } });
});

describe("gives the same as a clean file", () => {
  const documents = CLEAN.split("---\n");
  test.each<[string, () => Files]>([
    ["nulls", () => changed("  concurrency", "  secrets: null\n  configmaps:\n  tool: ~\n  concurrency")],
    [
      "Go's zero values",
      () =>
        changed(
          "  deployment: { ",
          '  source: { checksum: {} }\n  buildcmd: ""\n  deployment: { checksum: { sum: "" }, ',
        ),
    ],
    [
      "a file for each document",
      () => Object.fromEntries(documents.map((text, i) => [`deep/${i}.${i % 2 ? "yml" : "YAML"}`, text])),
    ],
    [
      "empty documents and long rules",
      () => ({ "app.yaml": `---\n${documents.join("---\n# nothing\n--------\n")}---\n` }),
    ],
    [
      "no apiVersion on an upload spec",
      () => changed("apiVersion: fission.io/v1\nkind: Archive", "kind: Archive"),
    ],
    [
      "a stale status",
      () =>
        changed(
          "kind: Package\n",
          "kind: Package\nstatus: { buildstatus: pending, lastUpdateTimestamp: 2021-07-19T10:16:44Z }\n",
        ),
    ],
    [
      "an export's metadata",
      () =>
        changed("metadata:\n", 'metadata:\n  uid: a\n  resourceVersion: "7"\n  creationTimestamp: null\n'),
    ],
    [
      "a stale resourceversion",
      () => changed("      name: cart\n", '      name: cart\n      resourceversion: "9"\n'),
    ],
    [
      "keys in the wrong case",
      () => ({
        "app.yaml": CLEAN.replace("concurrency", "Concurrency")
          .replace("InvokeS", "invokes")
          .replaceAll("spec:", "Spec:")
          .replaceAll("kind:", "Kind:"),
      }),
    ],
    ["no InvokeStrategy", () => ({ "app.yaml": CLEAN.replace(/ {2}InvokeStrategy.*\n/, "") })],
    ["the old single method", () => changed("methods: [POST]", "method: post")],
    [
      "fields of old releases",
      () => changed("    image:", '    functionendpointport: 0\n    loadendpointpath: ""\n    image:'),
    ],
    ["no quotes", () => ({ "app.yaml": CLEAN.replace(/"([^":]+)"/g, "$1") })],
    ["a quoted number", () => changed("concurrency: 5", 'concurrency: "5"')],
    [
      "anchors and merges",
      () =>
        changed(
          "  environment: { name: node }\n  package:",
          "  <<: { environment: { name: node } }\n  package:",
        ),
    ],
    ["CRLF", () => ({ "app.yaml": CLEAN.replaceAll("\n", "\r\n") })],
    ["byte order marks", () => ({ "app.yaml": documents.map((text) => `\uFEFF${text}`).join("---\n") })],
    ["UTF-16", () => ({ "app.yaml": Buffer.from(`\uFEFF${CLEAN}`, "utf16le") })],
    ["an exact copy of a file", () => ({ "app.yaml": CLEAN, "app copy.yaml": CLEAN })],
    [
      "ignored files and litter",
      () => ({
        "app.yaml": CLEAN,
        ".specignore": "\uFEFFold/\r\n*.bak.yaml\r\n",
        "old/a.yaml": "{",
        "a.bak.yaml": "{",
        "._app.yaml": "\0",
        ".#app.yaml": "{",
      }),
    ],
  ])("%s", async (_, files) => {
    expect(await read(files())).toEqual(await read({ "app.yaml": CLEAN }));
  });
});

test.each([
  [
    "concurrency: 5",
    "concurency: 5",
    "38: spec.concurency: Function has no such field. Did you mean concurrency?",
  ],
  ["concurrency: 5", "Concurrency: many", '38: spec.concurrency: It must be a whole number, not "many".'],
  ["concurrency: 5", "concurrency: 5\n  Concurrency: 6", "39: spec.Concurrency: concurrency is given twice"],
  ["concurrency: 5", "concurrency: 5\n  concurrency: 6", "39: This is not valid YAML"],
  ["concurrency: 5", "concurrency:\u00A05", "38: This is not valid YAML. It has a no-break space."],
  ["  idletimeout", "\tidletimeout", "39: This is not valid YAML"],
  ["concurrency: 5", "concurrency: *absent", "This is not valid YAML"],
  ["kind: Function", "kind: Fucntion", "30: kind: There is no kind Fucntion. Did you mean Function?"],
  ["kind: Function\n", "", "29: kind: It is missing."],
  ["v1\nkind: Function", "v2\nkind: Function", "29: apiVersion: It must be fission.io/v1."],
  [
    "fission.io/v1\nkind: Function",
    "fision.io/v1\nkind: Function",
    "29: apiVersion: It must be fission.io/v1.",
  ],
  ["    image: node-env\n", "", "16: spec.runtime: Set name to node, python or binary, or set image."],
  ["image: node-env", "image: caf\uFFFD", "17: spec.runtime.image: This is not UTF-8"],
  ["[POST]", "[POST, FETCH]", "48: spec.methods[1]: It must be one of GET,"],
  ["[POST]", "POST", '48: spec.methods: It must be a list, not "POST".'],
  [
    "concurrency: 5",
    "concurrency: { pods: 5 }",
    "38: spec.concurrency: It must be a whole number, not a mapping.",
  ],
  ["  name: cart\nspec", "  name: My_Cart\nspec", '32: metadata.name: "My_Cart" is not a valid name'],
  [
    "      name: cart",
    "      name: carts",
    '37: spec.package.packageref.name: The specs have no Package "carts" in team. Did you mean cart?',
  ],
  [
    "name: cart }\nspec:\n  environment: { name: node",
    "name: cart, namespace: team }\nspec:\n  environment: { name: node, namespace: other",
    "26: spec.environment.namespace: It must be team",
  ],
  ["archive://code", "archive://cod", '27: spec.deployment.url: The specs have no ArchiveUploadSpec "cod".'],
  ["name, name: cart", "name, name: gone", '49: spec.functionref.name: The specs have no Function "gone"'],
  ["/cart", '"/cart/{id:[}"', "47: spec.relativeurl: The router cannot use this path"],
])("changing %j to %j is reported with its file, line and field", async (from, to, message) => {
  const { errors } = await read(changed(from, to));
  expect(errors).toEqual([expect.stringMatching(/^app\.yaml:\d+: /)]);
  expect(errors?.[0]).toContain(message);
});

test("two objects of one name, and two routes for one path, name each other", async () => {
  const route = CLEAN.split("---\n").at(-1)!;
  expect((await read({ "a.yaml": CLEAN, "b.yaml": route.replace("/cart", "/other") })).errors).toEqual([
    "b.yaml:1: HTTPTrigger team/cart is also defined at a.yaml:43. Remove or rename one of them.",
  ]);
  expect(
    (await read({ "a.yaml": CLEAN, "b.yaml": route.replace("{ name: cart }", "{ name: again }") })).errors,
  ).toEqual([
    expect.stringContaining("b.yaml:5: spec.relativeurl: POST /cart is also the route of a.yaml:43"),
  ]);
});

test("an unsupported kind is skipped with a warning, and so is an unknown field without validation", async () => {
  const files = {
    ...changed("idletimeout", "colour: red\n  idletimeout"),
    "secret.yaml": "apiVersion: v1\nkind: Secret\n",
  };
  const { warnings, objects } = await read(files, false);
  expect(warnings).toEqual([
    expect.stringContaining("app.yaml:39: spec.colour: warning:"),
    expect.stringContaining("secret.yaml:1: warning: Specs cannot contain a Secret"),
  ]);
  expect(objects).toEqual((await read({ "app.yaml": CLEAN })).objects);
});
