import { expect, test } from "vitest";
import {
  decideNamespaceAction,
  type NamespaceAction,
  type ObservedNamespace,
} from "./namespace-controller.ts";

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
const offboarded = (labelled: boolean) => ({ at: "", offboarded: { labelled } });

test.each<
  [
    string,
    Parameters<typeof decideNamespaceAction>[1],
    Partial<ObservedNamespace>,
    NamespaceAction | undefined,
  ]
>([
  ["a labelled namespace gets a FissionTenant", "dynamic", {}, { type: "createTenant" }],
  ["static mode creates no FissionTenant", "static", {}, undefined],
  [
    "a terminating namespace gets no FissionTenant",
    "dynamic",
    { namespace: namespace(ON, { deletionTimestamp: "x" }) },
    undefined,
  ],
  [
    "a namespace that is labelled for another tenant's pods gets none",
    "cluster",
    { namespace: namespace({ "cladding.dev/tenant": "b" }) },
    undefined,
  ],
  ["another tenant's workload namespace gets none", "cluster", { isWorkloadNamespace: true }, undefined],
  [
    "a namespace that was offboarded with its label on gets none",
    "dynamic",
    { record: offboarded(true) },
    undefined,
  ],
  [
    "a seeded namespace whose FissionTenant was deleted gets none",
    "dynamic",
    { namespace: namespace(ON, { annotations: { "cladding.dev/seeded": "true" } }) },
    undefined,
  ],
  [
    "the removal of the label after offboarding is recorded",
    "dynamic",
    { namespace: namespace(), record: offboarded(true) },
    { type: "writeRecord", record: { offboarded: { labelled: false } } },
  ],
  [
    "a label that is set again creates a FissionTenant",
    "dynamic",
    { record: offboarded(false) },
    { type: "createTenant" },
  ],
  [
    "the record of a namespace that is not restored yet is kept",
    "dynamic",
    { namespace: undefined, record: offboarded(true) },
    undefined,
  ],
  ["cluster mode needs no label", "cluster", { namespace: namespace() }, { type: "createTenant" }],
  [
    "in cluster mode, the label false deletes the FissionTenant",
    "cluster",
    { namespace: namespace(OFF), tenant: byLabel },
    { type: "deleteTenant" },
  ],
  [
    "in dynamic mode, the label false deletes nothing",
    "dynamic",
    { namespace: namespace(OFF), tenant: byLabel },
    undefined,
  ],
  ["a tenant without settings needs no record", "dynamic", { tenant: declared }, undefined],
  [
    "the settings of a tenant are recorded",
    "dynamic",
    { tenant: { ...declared, spec } },
    { type: "writeRecord", record: { spec } },
  ],
  [
    "a tenant created for a label gets the spec of a restored record",
    "dynamic",
    { tenant: byLabel, record: { at: "", spec } },
    { type: "restoreSpec", spec },
  ],
  [
    "a tenant created for a label is deleted if a restored record says offboarded",
    "dynamic",
    { tenant: byLabel, record: offboarded(true), recordArrivedAt: 6000 },
    { type: "deleteTenant" },
  ],
  [
    "a restored record never deletes a tenant that a user created",
    "dynamic",
    { tenant: declared, record: offboarded(true), recordArrivedAt: 6000 },
    { type: "writeRecord", record: { spec: undefined } },
  ],
  [
    "a seeded tenant gets the spec of a restored record",
    "dynamic",
    { tenant: seeded, record: { at: "", spec } },
    { type: "restoreSpec", spec },
  ],
  [
    "a seeded tenant is deleted if a restored record says offboarded",
    "dynamic",
    { tenant: seeded, record: offboarded(false), recordArrivedAt: 6000 },
    { type: "deleteTenant" },
  ],
  [
    "a tenant that was seeded after the record arrived is kept",
    "dynamic",
    { tenant: seeded, record: offboarded(false), recordArrivedAt: 1 },
    { type: "writeRecord", record: {} },
  ],
])("%s", (_, mode, observed, action) => {
  const defaults = {
    namespace: namespace(ON),
    tenant: undefined,
    record: undefined,
    recordArrivedAt: 0,
    isWorkloadNamespace: false,
  };
  expect(decideNamespaceAction({ ...defaults, ...observed }, mode)).toEqual(action);
});
