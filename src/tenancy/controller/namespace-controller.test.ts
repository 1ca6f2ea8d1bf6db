import { expect, test } from "vitest";
import { nextMove, type Move, type Observed } from "./namespace-controller.ts";

const stored = {
  name: "a",
  uid: "a",
  resourceVersion: "1",
  generation: 1,
  creationTimestamp: new Date(5000).toISOString(),
};
const namespace = (labels = {}, more = {}) => ({ metadata: { ...stored, labels, ...more } });
const [ON, OFF] = [{ "fission.io/enabled": "true" }, { "fission.io/enabled": "false" }];
const declared = { metadata: stored, spec: { namespace: "a" } };
const byLabel = { ...declared, metadata: { ...stored, annotations: { "fission.io/managed-by": "label" } } };
const seeded = { ...declared, metadata: { ...stored, annotations: { "fission.io/managed-by": "helm" } } };
const spec = { namespace: "a", budget: { functionPods: 1 } };
const left = (labelled: boolean) => ({ at: "", offboarded: { labelled } });

test.each<[string, Parameters<typeof nextMove>[1], Partial<Observed>, Move | undefined]>([
  ["the label enrols", "dynamic", {}, "enrol"],
  ["but not in static mode", "static", {}, undefined],
  [
    "nor a namespace that is going",
    "dynamic",
    { namespace: namespace(ON, { deletionTimestamp: "x" }) },
    undefined,
  ],
  [
    "nor one that is meant for a tenant's pods",
    "cluster",
    { namespace: namespace({ "cladding.dev/tenant": "b" }) },
    undefined,
  ],
  ["nor one that a tenant names for them", "cluster", { hostsPods: true }, undefined],
  ["nor one that left with the label on", "dynamic", { record: left(true) }, undefined],
  [
    "nor one that was seeded and has left",
    "dynamic",
    { namespace: namespace(ON, { annotations: { "cladding.dev/seeded": "true" } }) },
    undefined,
  ],
  [
    "taking the label off is noted",
    "dynamic",
    { namespace: namespace(), record: left(true) },
    { record: { offboarded: { labelled: false } } },
  ],
  ["so that a new one counts", "dynamic", { record: left(false) }, "enrol"],
  [
    "a namespace that has yet to be restored changes no record",
    "dynamic",
    { namespace: undefined, record: left(true) },
    undefined,
  ],
  ["cluster mode needs no label", "cluster", { namespace: namespace() }, "enrol"],
  ["and is left by label", "cluster", { namespace: namespace(OFF), tenant: byLabel }, "remove"],
  ["which dynamic mode is not", "dynamic", { namespace: namespace(OFF), tenant: byLabel }, undefined],
  ["a plain tenant needs no record", "dynamic", { tenant: declared }, undefined],
  ["any other is recorded", "dynamic", { tenant: { ...declared, spec } }, { record: { spec } }],
  [
    "a restored record gives the label's tenant its spec",
    "dynamic",
    { tenant: byLabel, record: { at: "", spec } },
    { adopt: spec },
  ],
  [
    "or takes it away again",
    "dynamic",
    { tenant: byLabel, record: left(true), recordArrivedAt: 6000 },
    "remove",
  ],
  [
    "but never a declared one",
    "dynamic",
    { tenant: declared, record: left(true), recordArrivedAt: 6000 },
    { record: { spec: undefined } },
  ],
  [
    "a seeded tenant gets its spec back too",
    "dynamic",
    { tenant: seeded, record: { at: "", spec } },
    { adopt: spec },
  ],
  [
    "and goes again if it had left",
    "dynamic",
    { tenant: seeded, record: left(false), recordArrivedAt: 6000 },
    "remove",
  ],
  [
    "but not if it was made knowing that",
    "dynamic",
    { tenant: seeded, record: left(false), recordArrivedAt: 1 },
    { record: {} },
  ],
])("%s", (_, mode, observed, move) => {
  const usual = {
    namespace: namespace(ON),
    tenant: undefined,
    record: undefined,
    recordArrivedAt: 0,
    hostsPods: false,
  };
  expect(nextMove({ ...usual, ...observed }, mode)).toEqual(move);
});
