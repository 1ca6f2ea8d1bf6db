import type { PolicyRule, Subject } from "kubernetes-types/rbac/v1.js";
import { expect, test } from "vitest";
import { snapshotWith, stored } from "../../../test/support/audit.ts";
import { roleRef, rule } from "../../api/rbac-rules.ts";
import { AccessIndex } from "./access-index.ts";
import { groupByNamespace } from "./namespaced-list.ts";
import { accessOf } from "./role-access.ts";

const ALL = ["secrets", "code", "calls"];

test.each<[PolicyRule, string[] | undefined]>([
  [rule("", ["secrets"], ["list"]), ALL],
  [rule("", ["secrets"], ["patch"]), ALL],
  [rule("", ["secrets"], ["get"], ["db"]), ["secrets"]],
  [rule("", ["secrets"], ["get"], ["db", "fission-internal-auth"]), ALL],
  [rule("", ["secrets"], ["create", "delete", "update"]), undefined],
  [rule("apps", ["secrets"], ["get"]), undefined],
  [rule("*", ["*"], ["watch"]), ALL],
  [rule("", ["*/exec"], ["create"]), ALL],
  [rule("", ["pods/*"], ["create"]), undefined],
  [rule("", ["pods"], ["create"], ["one"]), undefined],
  [rule("", ["pods/exec"], ["create"], ["one"]), ALL],
  [rule("", ["pods", "pods/log"], ["get", "list"]), undefined],
  [rule("", ["pods/portforward"], ["create"]), ["calls"]],
  [rule("batch", ["cronjobs"], ["update"]), ALL],
  [rule("fission.io", ["packages"], ["get"]), ["code"]],
  [rule("fission.io", ["functions"], ["create"]), ALL],
  [rule("", ["users"], ["impersonate"]), undefined],
])("in a tenant, %j reaches %j", (given, reaches) => {
  expect(accessOf([given], ["tenant"], "master")?.reaches).toEqual(reaches);
});

test("in the control plane's namespace, only the master key's Secret counts, under its configured name", () => {
  const reading = (name: string) =>
    accessOf([rule("", ["secrets"], ["get"], [name])], ["controlPlane"], "my-key");
  expect(reading("fission-internal-auth")).toBeUndefined();
  expect(reading("my-key")).toEqual({ reaches: ALL, rights: ["get secrets named my-key"] });
});

const clusterRoles = [
  stored("", "reader", { rules: [rule("", ["secrets"], ["get"])] }),
  stored("", "runner", { rules: [rule("", ["pods"], ["create"])] }),
];
const bind = (namespace: string, role: string, subject: Subject, name = role) =>
  stored(namespace, name, { roleRef: roleRef("ClusterRole", role), subjects: [subject] });
const account = (namespace: string) => ({ kind: "ServiceAccount", namespace, name: "default" });

function readersOfA(...bindings: ReturnType<typeof bind>[]) {
  const snapshot = snapshotWith(["a", "b"], { clusterRoles, roleBindings: groupByNamespace(bindings) });
  return new AccessIndex(snapshot).of(snapshot.audited[0]!);
}

test.each<[Subject, string | undefined]>([
  [account("b"), "tenant"],
  [{ kind: "User", name: "system:serviceaccount:b:ci" }, "tenant"],
  [{ kind: "Group", name: "system:serviceaccounts:b" }, "tenant"],
  [{ kind: "Group", name: "system:serviceaccounts" }, "everyone"],
  [{ kind: "Group", name: "system:authenticated" }, "everyone"],
  [{ kind: "User", name: "system:anonymous" }, "everyone"],
  [{ kind: "User", name: "system:authenticated" }, "member"],
  [{ kind: "Group", name: "team-a" }, "member"],
  [account("kube-system"), "kubernetes"],
  [account("cladding"), "other"],
  [{ ...account("cladding"), name: "fission-executor" }, "component"],
  [account("a"), undefined],
  [{ kind: "ServiceAccount", name: "default" }, undefined],
])("%j is %s", (subject, type) => {
  const { readers, findings } = readersOfA(bind("a", "reader", subject));
  expect(readers[0]?.type).toBe(type);
  expect(findings.length).toBe(Number(type === "tenant" || type === "everyone"));
});

test("a tenant that can run pods in the namespace of an account with access has that access, over any number of steps", () => {
  const chain = [bind("a", "reader", account("ci")), bind("ci", "runner", account("ops"))];
  const circle = bind("ops", "runner", account("ci"), "circle");
  expect(readersOfA(...chain, circle, bind("elsewhere", "runner", account("b"))).findings).toEqual([]);
  expect(readersOfA(...chain, circle, bind("ops", "runner", account("b"))).findings).toMatchObject([
    {
      level: "breach",
      message: expect.stringMatching(/of tenant b.*RoleBinding ops\/runner.*create pods in ops/),
    },
  ]);
});

test("a binding's name stays one argument of the command that is suggested", () => {
  const [finding] = readersOfA(bind("a", "reader", account("b"), "x'; reboot #")).findings;
  expect(finding!.fix).toContain(`kubectl edit 'rolebinding/x'\\''; reboot #' -n a`);
});

test("a role that cannot be read is not treated as empty", () => {
  const roleBindings = groupByNamespace([bind("a", "reader", account("b"))]);
  const snapshot = snapshotWith(["a", "b"], { clusterRoles: undefined, roleBindings });
  expect(new AccessIndex(snapshot).of(snapshot.audited[0]!).findings).toMatchObject([{ level: "unchecked" }]);
});
