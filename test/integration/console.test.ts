/** Tests who can use the console, and its main path. console-problems and console-functions test the pages in detail. */

import type { Page } from "playwright-core";
import { beforeAll, describe, expect, test } from "vitest";
import { FissionTenants } from "../../src/api/kinds.ts";
import { findRunning } from "../../src/local/state.ts";
import { CHROMIUM, openPage, region, startConsole } from "../support/browser.ts";
import { startLocal } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files, summary } from "../support/fixtures.ts";
import { inParallel, range, request } from "../support/load.ts";
import { asMember } from "../support/member.ts";
import { asking, SECRET_MARK, secretsOn } from "../support/secrets.ts";

const namespace = "watched";
const MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>';
const ECHO = `module.exports = async ({ request }) => {
  console.log("heard " + request.query.say);
  return { status: Number(request.query.status), body: request.query.say, headers: { "content-type": "text/html" } };
};`;

/** Presses Tab until the focus is on the element with this text or label. */
async function tabTo(page: Page, name: string) {
  for (let presses = 0; presses < 60; presses++) {
    await page.keyboard.press("Tab");
    const focused = page.locator(":focus");
    if ((await focused.count()) === 0) continue;
    if ([await focused.getAttribute("aria-label"), await focused.textContent()].includes(name)) return;
  }
  throw new Error(`the keyboard does not reach ${name}`);
}

beforeAll(async () => {
  await cluster.tenant(namespace, {}, { budget: { functionPods: 4 } });
  await cluster.environment(namespace);
  await cluster.deploy(namespace, "echo", ECHO);
});

test("the API requires a key, each link gives one key, and other users of the machine cannot read the link", async () => {
  const nextLink = startConsole(cluster);
  const { origin, hash, hostname } = new URL(await nextLink());
  const post = (path: string, fields: object, key?: string) =>
    request(origin, path, {
      method: "POST",
      body: JSON.stringify(fields),
      headers: key ? { authorization: `Bearer ${key}` } : {},
    });
  const token = hash.replace("#token=", "");
  expect(hostname).toBe("127.0.0.1");
  for (const key of [undefined, "guess", token])
    expect((await post("/api/tenants", {}, key)).status).toBe(401);
  expect((await post("/session", { token: "" })).status).toBe(401);

  const key = JSON.parse((await post("/session", { token })).text) as string;
  expect((await post("/api/tenants", {}, key)).text).toContain(namespace);
  expect((await post("/session", { token })).status).toBe(401);
  expect(await nextLink()).not.toContain(token);
  expect(await post("/api/tenant", { tenant: "../secrets" }, key)).toMatchObject({ status: 422 });
  expect(JSON.stringify(await findRunning(summary.dir))).not.toContain("token");
});

describe.runIf(CHROMIUM)("in Chromium", () => {
  test("from the link of local up, by keyboard alone: a tenant, a call, its log and its charts", async () => {
    const { console: link } = (await startLocal(summary.dir)) as unknown as { console: string };
    const page = await openPage(link);
    await region(page, "Problems").waitFor();
    expect(page.url()).not.toContain("token");
    await tabTo(page, "Tenants");
    await page.keyboard.press("Enter");
    await page.getByText("in total").waitFor();
    await tabTo(page, "Filter by name");
    await page.keyboard.type("watch");
    await eventually(async () =>
      expect(await page.getByRole("rowheader").allTextContents()).toEqual([namespace]),
    );
    expect(await page.getByRole("row", { name: namespace }).textContent()).toMatch(/Ready.*0 of 4/);

    await tabTo(page, namespace);
    await page.keyboard.press("Enter");
    await region(page, "Functions").waitFor();
    await tabTo(page, "echo");
    await page.keyboard.press("Enter");
    await region(page, "Routes").getByText("/watched/echo").waitFor();
    await region(page, "Call").waitFor();
    await tabTo(page, "Path and query");
    await page.keyboard.insertText(`?status=418&say=${encodeURIComponent(MARKUP)}`);
    await page.keyboard.press("Enter");

    expect(await page.getByLabel("Response").textContent()).toBe(MARKUP);
    await region(page, "Call").getByText("418").waitFor();
    await region(page, "Log").getByText(`heard ${MARKUP}`).waitFor();
    await region(page, "Pods").getByText("serving").waitFor();
    expect([await page.locator("img").count(), await page.title()]).toEqual([0, "echo · Cladding"]);
    for (const name of ["Calls per second", "Errors per second", "Latency, p95 in ms", "Cold starts"])
      await eventually(async () =>
        expect(await page.getByRole("figure", { name }).textContent()).toMatch(/peak (?!0$)/),
      );

    const background = () => page.evaluate("getComputedStyle(document.body).backgroundColor");
    const light = await background();
    await page.emulateMedia({ colorScheme: "dark" });
    expect(await background()).not.toEqual(light);
    await page.reload();
    await region(page, "Call").waitFor();
    await (await openPage(link)).getByRole("alert").getByText("already been used").waitFor();
  });

  test("a blocked link shows its reason, and updates when it is fixed; the upgrade page says if there was no takeover", async () => {
    const secrets = secretsOn(cluster.kube);
    const source = { namespace: "platform", name: "for-watched" };
    await secrets.create(source, {}, "first");
    await secrets.create({ namespace, name: "db" }, asking(source));
    const page = await openPage(await startConsole(cluster)());
    await page.getByRole("link", { name: "Sharing" }).click();
    await page.getByLabel("Filter by name").fill("no-such-secret");
    await page.getByText("No link matches the filter.").waitFor();
    await page.getByLabel("Filter by name").fill("for-watched");
    await region(page, "Not in sync").getByText("does not allow this Secret").waitFor();
    await cluster.clad(`secret share for-watched -n platform --to ${namespace}/db`);
    await page
      .getByRole("listitem", { name: `platform/for-watched to ${namespace}/db: Synced` })
      .waitFor({ state: "attached" });
    expect(await region(page, "Not in sync").count()).toBe(0);
    expect(await page.content()).not.toContain(SECRET_MARK);

    await page.getByRole("link", { name: "Upgrade" }).click();
    await page.getByText("did not take over from Fission").waitFor();
    await region(page, "Namespaces").getByRole("rowheader").first().waitFor();
  });

  test("a tenant's admin sees that tenant, with its charts, and no other", async () => {
    const admin = await asMember(cluster, files, namespace, "admin");
    const page = await openPage(await startConsole(admin, `-n ${namespace}`)());
    await page.getByRole("link", { name: "Tenants" }).click();
    await region(page, "All tenants").waitFor();
    await page.getByText(`You see only the tenant ${namespace}`).waitFor();
    expect(await page.getByRole("rowheader").allTextContents()).toEqual([namespace]);
    await page.getByRole("link", { name: namespace }).click();
    await page.getByRole("figure", { name: "Cold starts" }).waitFor();
    await page.getByText("Only cluster administrators see a tenant's conditions").waitFor();
    expect(await page.locator("main").textContent()).not.toContain("Not known");

    await page.goto(page.url().replace(namespace, "team-a"));
    await page.getByText("You may not see the tenant team-a").waitFor();
    expect(await page.getByRole("region").count()).toBe(0);

    for (const [section, text] of [
      ["Upgrade", "Only cluster administrators see the progress"],
      ["Sharing", `${namespace}/db`],
      ["Usage", "Usage by UTC day"],
      ["Audit", "To test the network too"],
    ] as const) {
      await page.getByRole("link", { name: section }).click();
      await page.getByText(text).first().waitFor({ state: "attached" });
      expect(await page.getByRole("alert").count()).toBe(0);
    }

    const { status, stderr } = await admin.tryClad("console");
    expect([status, stderr]).toEqual([1, expect.stringContaining("Name your tenant with -n")]);
  });

  test("the tenant list is paginated, with unhealthy tenants first, and keeps its filter and page", async () => {
    const names = range(100, 145).map((i) => `unborn-${i}`);
    const labels = { test: "console" };
    await inParallel(names, 8, (name) =>
      cluster.kube.create(FissionTenants, { metadata: { name, labels }, spec: { namespace: name } }),
    );
    try {
      const page = await openPage(await startConsole(cluster)());
      const shown = () => page.getByRole("rowheader").allTextContents();
      await page.getByRole("link", { name: "Tenants" }).click();
      await page.getByText("Page 1 of").waitFor();
      expect(await shown()).toHaveLength(20);
      expect(await shown()).not.toContain("team-a");
      await page.getByLabel("Filter by name").fill("unborn");
      await page.getByText("Page 1 of 3").waitFor();
      await eventually(async () => expect(await shown()).toEqual(names.slice(0, 20)));
      await page.getByRole("button", { name: "Next" }).click();
      await eventually(async () => expect(await shown()).toEqual(names.slice(20, 40)));

      await page.getByRole("link", { name: names[20] }).click();
      await page.getByRole("heading", { name: names[20] }).waitFor();
      for (const restore of [() => page.goBack(), () => page.reload()]) {
        await restore();
        await eventually(async () => expect(await shown()).toEqual(names.slice(20, 40)));
        expect(await page.getByLabel("Filter by name").inputValue()).toBe("unborn");
      }
    } finally {
      await cluster.kubectl("delete fissiontenants -l test=console");
    }
  });
});
