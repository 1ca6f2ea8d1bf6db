/**
 * Tests router tokens, WebSockets and Ingresses with the Secret, mounts and RBAC rules that the chart
 * creates.
 */

import { afterAll, beforeAll, expect, test } from "vitest";
import { HttpTriggers } from "../../src/api/kinds.ts";
import { Pods, Secrets } from "../../src/kube/kinds.ts";
import { secretValue } from "../../src/kube/objects.ts";
import { Ingresses } from "../../src/router/ingress/kinds.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, installChart, logOf, RECOMMENDED, runScript } from "./fixtures.ts";

const namespace = "edge";
const WITH_TOKENS = `${RECOMMENDED} --set authentication.enabled=true,router.replicas=1,router.lingerSeconds=0`;

const CHAT = `module.exports = async (caller, _) => caller.send("welcome");`;

/** A client script. It runs in a pod, because the API server's proxy removes the Authorization header. */
const client = (credentials: object) => `(async () => {
  const router = "http://router.cladding";
  const login = await fetch(router + "/auth/login", { method: "POST", body: '${JSON.stringify(credentials)}' });
  const headers = { authorization: "Bearer " + (await login.json()).accesstoken };
  console.log(login.status, (await fetch(router + "/edge/chat")).status, (await fetch(router + "/_version", { headers })).status);
  const upgrade = { connection: "Upgrade", upgrade: "websocket", "sec-websocket-key": btoa("sixteen bytes..."), "sec-websocket-version": 13 };
  require("http").get(router + "/edge/chat", { headers: { ...headers, ...upgrade } }).on("upgrade", ({ statusCode }, socket, head) => {
    socket.unshift(head);
    socket.once("data", (frame) => console.log(statusCode, String(frame.subarray(2))));
  });
})();
setTimeout(() => process.exit(), 300000);`;

const login = async () => (await cluster.kube.get(Secrets, { namespace: "cladding", name: "router" }))!;

beforeAll(async () => {
  await installChart(WITH_TOKENS);
  await cluster.tenant(namespace);
  await cluster.environment(namespace);
  await cluster.deploy(namespace, "chat", CHAT, { route: { createingress: true } });
});

afterAll(() => cluster.clad(`tenant disable -n ${namespace} --force`));

test("a trigger gets its Ingress once its tenant is allowed an Ingress with no host", async () => {
  await cluster.waitForReason(HttpTriggers, { namespace, name: "chat" }, "HostNotAllowed", "Exposed");
  await cluster.clad(`tenant enable -n ${namespace} --allow-exposed-hosts`, "*");
  await cluster.waitForReason(HttpTriggers, { namespace, name: "chat" }, "Exposed", "Exposed");
  const ingress = await cluster.kube.get(Ingresses, { namespace: "cladding", name: "edge.chat" });
  expect(ingress!.spec!.rules![0]!.http!.paths).toMatchObject([{ path: "/edge/chat" }]);
});

test("the generated password survives an upgrade, and its token opens a WebSocket", async () => {
  const before = await login();
  await installChart(`${WITH_TOKENS},authentication.authUsername=operator`);
  expect((await login()).data).toEqual({ ...before.data, username: btoa("operator") });

  // The routers were not restarted. Annotating a pod makes the kubelet update its Secret volume immediately.
  await cluster.kubectl("annotate pods -n cladding -l svc=router refreshed=now");
  const credentials = { username: "operator", password: secretValue(before, "password")!.toString() };
  await cluster.waitForResponse("/auth/login", 201, { method: "POST", body: JSON.stringify(credentials) });

  const ref = { namespace: "default", name: "edge-client" };
  await runScript(ref, client(credentials));
  await eventually(async () => expect((await logOf(ref)).trim()).toBe("201 401 200\n101 welcome"));
  await cluster.kube.delete(Pods, ref);
});
