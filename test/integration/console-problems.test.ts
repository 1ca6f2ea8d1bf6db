/** Tests that the console leads to what is broken, also among many objects and in a narrow window. */

import type { Page } from "playwright-core";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { Functions, TimeTriggers } from "../../src/api/kinds.ts";
import { CHROMIUM, goTo, openConsole, region } from "../support/browser.ts";
import { functionReturning } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files } from "../support/fixtures.ts";
import { inParallel, range } from "../support/load.ts";

// By name, the tenant that works would come first.
const [FINE, LOADS, NAMES, PAUSED] = ["seen-a-fine", "seen-b-loads", "seen-c-names", "seen-d-paused"];
const LONG_NAME = "l".repeat(63);

const shown = (page: Page) => page.getByRole("rowheader").allTextContents();
const title = (page: Page) => page.locator(".title");

describe.runIf(CHROMIUM)("in Chromium", () => {
  beforeAll(async () => {
    for (const name of [FINE, LOADS, NAMES, PAUSED]) {
      await cluster.tenant(name);
      await cluster.environment(name, "node", { runtime: { name: "node" } });
    }
    await cluster.deploy(FINE, "f-0", functionReturning("hi"));
    const spec = { environment: { name: "node" }, package: { packageref: { name: "f-0" } } };
    await inParallel(range(1, 200), 8, (i) =>
      cluster.kube.create(Functions, { metadata: { namespace: FINE, name: `f-${i}` }, spec }),
    );
    const create = (name: string, flag: string, ...paths: string[]) =>
      cluster.tryClad(`fn create -n ${LOADS} --env node --name ${name} ${flag}`, ...paths);
    await create("crashes", "--code", files.file("crashes.js", 'throw new Error("no luck");'));
    await create("unbuilt", "--src", files.file("unbuilt/package.json", '{"scripts":{"build":"exit 3"}}'));
    await cluster.kube.create(Functions, { metadata: { namespace: LOADS, name: LONG_NAME }, spec });
    await cluster.deploy(NAMES, "secretive", functionReturning("hi"), {
      spec: { secrets: [{ name: "absent" }] },
    });
    await cluster.clad(`tenant suspend -n ${PAUSED}`);
  });

  afterAll(() => Promise.all([FINE, LOADS, NAMES, PAUSED].map((name) => cluster.dropTenant(name))));

  test("tenants with a broken function come first, and the overview leads to the cause", async () => {
    const page = await openConsole(cluster, "/tenants?filter=seen-");
    await eventually(async () => expect(await shown(page)).toEqual([LOADS, NAMES, FINE, PAUSED]));
    const stateOf = (name: string) => page.getByRole("row", { name }).locator(".state").textContent();
    expect(await stateOf(LOADS)).toMatch(/3 of 3 functions do not work/);
    expect(await stateOf(NAMES)).toMatch(/1 of 1 function does not work/);
    expect([await stateOf(FINE), await stateOf(PAUSED)]).toEqual([
      "● Ready",
      expect.stringMatching(/^◐ Suspended/),
    ]);
    expect((await stateOf(LOADS)) + (await stateOf(NAMES))!).not.toContain("Ready");

    await page.getByRole("link", { name: "Overview" }).click();
    await region(page, "Problems").getByRole("link", { name: "crashes" }).click();
    await title(page).getByText("no luck").waitFor();
    expect(await title(page).textContent()).not.toContain("Ready");
  });

  test("the overview has a component that is not ready, a broken trigger and a blocked link", async () => {
    const page = await openConsole(cluster, "/");
    await cluster.kubectl("create deployment unready -n cladding --image registry.example/none");
    onTestFinished(async () => void (await cluster.kubectl("delete deployment unready -n cladding")));
    await region(page, "Cladding's components").getByRole("row", { name: "unready 0 of 1" }).waitFor();

    await cluster.kube.create(TimeTriggers, {
      metadata: { namespace: NAMES, name: "nightly" },
      spec: { cron: "@daily", functionref: { type: "name", name: "gone" } },
    });
    await region(page, "Problems").getByRole("link", { name: "nightly" }).click();
    await region(page, "Triggers").getByText('"gone"').waitFor();

    await cluster.clad(`secret accept unshared --from platform -n ${NAMES} --nowait`);
    await page.getByRole("link", { name: "Overview" }).click();
    await page.getByRole("link", { name: /links? (is|are) blocked/ }).click();
    await region(page, "Not in sync")
      .getByRole("rowheader", { name: `${NAMES}/unshared` })
      .waitFor();
  });

  test("the filter and the search find one of 200 functions, whose page opens at its top", async () => {
    const page = await openConsole(cluster, `/tenants/${FINE}`);
    await page.getByLabel("Filter by name").fill("f-199");
    await eventually(async () => expect(await shown(page)).toEqual(["f-199"]));
    await page.getByLabel("Filter by name").fill("nothing");
    await page.getByText("None of the 200 matches the filter.").waitFor();
    await page.getByLabel("Filter by name").fill("");
    await page.getByRole("button", { name: "Next" }).click();
    await page.getByText("Page 2 of 4").waitFor();
    await page.getByRole("rowheader").last().getByRole("link").click();
    await region(page, "Call").waitFor();
    expect(await page.evaluate("scrollY")).toBe(0);
    await page.goBack();
    await page.getByText("Page 2 of 4").waitFor();

    await page.getByLabel("Search").pressSequentially("f-199");
    await eventually(async () => expect(await shown(page)).toEqual(["f-199 "]));
    await page.getByLabel("Search").fill(`/${NAMES}/sec`);
    await region(page, "Results").getByRole("link", { name: "secretive" }).click();
    await region(page, "Routes").getByText(`/${NAMES}/secretive`).waitFor();
  });

  test("what is deleted or has never existed says so, and has no state or charts", async () => {
    const page = await openConsole(cluster, `/tenants/${FINE}/functions/f-7`);
    await region(page, "Call").waitFor();
    await cluster.kube.delete(Functions, { namespace: FINE, name: "f-7" });
    for (const path of [
      `${FINE}/functions/f-7`,
      `${FINE}/functions/never`,
      `${FINE}/builds/never`,
      "seen-never",
    ]) {
      await goTo(page, `/tenants/${path}`);
      await page.getByText(`${path.split("/").at(-1)} does not exist`).waitFor();
      expect(await page.locator("main .badge, figure").count()).toBe(0);
    }
  });

  test.each([1280, 390])("at %i px, every state is inside its card", async (width) => {
    const page = await openConsole(cluster, "/", "", { viewport: { width, height: 800 } });
    for (const path of [
      "/",
      "/tenants",
      `/tenants/${LOADS}`,
      `/tenants/${LOADS}/builds`,
      `/tenants/${LOADS}/pods`,
    ]) {
      await goTo(page, path);
      await page.reload();
      await page.locator("td.state").first().waitFor();
      const sticksOut = `[...document.querySelectorAll("td.state")].filter((cell) =>
        cell.getBoundingClientRect().right > cell.closest(".card").getBoundingClientRect().right).length`;
      expect([
        path,
        await page.evaluate(sticksOut),
        await page.evaluate("document.documentElement.scrollWidth"),
      ]).toEqual([path, 0, width]);
    }
  });

  test("the audit lists a breach with a command that can be copied, and runs again on request", async () => {
    await cluster.kubectl(
      `create rolebinding reads -n ${NAMES} --clusterrole admin --serviceaccount ${LOADS}:default`,
    );
    const page = await openConsole(cluster, "/audit", "", {
      permissions: ["clipboard-read", "clipboard-write"],
    });
    const finding = page.getByRole("row").filter({ hasText: LOADS }).filter({ hasText: "reads" });
    await finding.getByRole("button", { name: "Copy" }).first().click();
    const command = String(await page.evaluate("navigator.clipboard.readText()"));
    expect(command).toMatch(/^kubectl .*rolebinding.*reads/);
    await cluster.kubectl(`delete rolebinding reads -n ${NAMES}`);
    await page.getByRole("button", { name: "Run again" }).click();
    await finding.waitFor({ state: "detached" });
    await page.getByText("To test the network too").waitFor();
    expect(await finding.count()).toBe(0);
  });
});
