import { afterAll, expect, test } from "vitest";
import { scratch } from "../../test/support/commands.ts";
import { loadKubeconfig } from "./kubeconfig.ts";

const files = scratch();
afterAll(() => files.remove());

const config = (user: string) => `current-context: one
contexts:
  - { name: one, context: { cluster: c, user: u, namespace: team } }
  - { name: two, context: { cluster: c } }
clusters:
  - { name: c, cluster: { server: "https://127.0.0.1:1", certificate-authority: ca.crt } }
users:
  - name: u
    user: ${user}
`;
const load = (text: string, context?: string) =>
  loadKubeconfig([`${files.dir}/absent`, files.file("config", text)], context);
files.file("ca.crt", "authority");

test.each([
  ["a clean file", (text: string) => text],
  ["a file with bare carriage returns", (text: string) => text.replaceAll("\n", "\r")],
  ["a file from Windows", (text: string) => `\uFEFF${text.replaceAll("\n", "\r\n")}`],
])("%s gives server, namespace and token, with paths counted from the file", async (_, saved) => {
  files.file("token", "sesame\n");
  const cluster = await load(saved(config("{ tokenFile: token }")));
  expect(cluster).toMatchObject({
    server: "https://127.0.0.1:1",
    namespace: "team",
    tls: { ca: "authority", rejectUnauthorized: true },
  });
  expect((await cluster.credentials()).headers).toEqual({ authorization: "Bearer sesame" });
});

test("another context can be chosen, and an unknown one is named", async () => {
  expect((await load(config("{}"), "two")).namespace).toBe("default");
  await expect(load(config("{}"), "three")).rejects.toThrow('no context "three"');
});

test("broken YAML is reported by line, without quoting it", async () => {
  const error = await load(config("{ token: sesame")).catch((failure: Error) => failure.message);
  expect(error).toMatch(/not valid YAML at line \d+/);
  expect(error).not.toContain("sesame");
});

test.each([
  [
    "{ exec: { command: ./absent, installHint: Ask the platform team. } }",
    "is not installed. Ask the platform team.",
  ],
  ["{ exec: { command: 'false' } }", "gave no credentials"],
  ["{ auth-provider: { name: oidc } }", "Use an exec plugin"],
])("the user %s is explained", async (user, message) => {
  await expect((await load(config(user))).credentials()).rejects.toThrow(message);
});
