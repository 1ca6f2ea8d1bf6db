/** Tests a function's pages in the console: calls, logs, versions, dead letters and usage. */

import { text } from "node:stream/consumers";
import type { Page } from "playwright-core";
import { beforeAll, describe, expect, test } from "vitest";
import { CHROMIUM, goTo, openConsole, region } from "../support/browser.ts";
import { functionReturning, type TestCluster } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files, withoutPython } from "../support/fixtures.ts";
import { asMember } from "../support/member.ts";
import { recorder } from "../support/recorder.ts";

const namespace = "released";
const asOwnTenant = `-n ${namespace}`;
let editor: TestCluster;

const clad = (line: string, ...more: string[]) => editor.clad(line, ...more, "-n", namespace);
const pathOf = (fn: string) => `/tenants/${namespace}/functions/${fn}`;

async function send(page: Page, fields: Record<string, string> = {}): Promise<string | null> {
  for (const [label, value] of Object.entries(fields))
    await page.getByLabel(label, { exact: true }).fill(value);
  await page.getByRole("button", { name: "Send" }).click();
  return page.getByLabel("Response").textContent();
}

describe.runIf(CHROMIUM)("in Chromium", () => {
  beforeAll(async () => {
    await cluster.tenant(namespace);
    await cluster.environment(namespace, "node", { runtime: { name: "node" } });
    editor = await asMember(cluster, files, namespace, "edit");
  });

  test("a call of an example gives a log line, with the browser's local time", async () => {
    const zone = { timezoneId: "Asia/Kathmandu", locale: "en-GB" };
    const page = await openConsole(cluster, "/tenants/team-a/functions/hello", "", zone);
    expect(await send(page)).toContain("Hello from team-a");
    const time = region(page, "Log").locator("time").first();
    const at = new Date((await time.getAttribute("datetime"))!);
    expect(await time.textContent()).toBe(at.toLocaleTimeString(zone.locale, { timeZone: zone.timezoneId }));
  });

  test.skipIf(withoutPython)("a JSON body arrives as JSON, with the headers that were typed", async () => {
    await cluster.environment(namespace, "python", { runtime: { name: "python" } });
    const code =
      'from flask import request\ndef main():\n    return [request.get_json()["a"], request.headers["X-Own"]]\n';
    await cluster.deploy(namespace, "json", code, { env: "python" });
    const page = await openConsole(editor, pathOf("json"), asOwnTenant);
    await page.getByLabel("Method").selectOption("POST");
    expect(JSON.parse((await send(page, { Body: '{"a":1}', Headers: "X-Own: yes\n" }))!)).toEqual([1, "yes"]);
    await page.getByLabel("Headers").fill("no colon");
    await page.getByRole("button", { name: "Send" }).click();
    await page.getByRole("alert").getByText("Line 1 of the headers").waitFor();
  });

  test("one slow call is drawn in its range, and the log keeps and filters the lines of a pod that is gone", async () => {
    const code = `export default { async fetch({ url }) {
      console.log("asked for " + new URL(url).search);
      if (url.endsWith("slow")) await new Promise((resolve) => setTimeout(resolve, 1066));
      return new Response("done");
    } };`;
    await cluster.call(`${await cluster.deploy(namespace, "slow", code)}?fast`);
    const page = await openConsole(editor, pathOf("slow"), asOwnTenant);
    const latency = page.getByRole("figure", { name: "Latency" });
    await latency.waitFor();
    await send(page, { "Path and query": "?slow" });
    await latency.getByText("1,000–2,500", { exact: true }).waitFor();
    expect(await latency.locator("path").getAttribute("d")).toMatch(/^M[\d.]+,/);

    await cluster.kubectl(`delete pod ${asOwnTenant} -l environmentName=node`);
    await page.getByRole("link", { name: "Log" }).click();
    await region(page, "Log").getByText("asked for ?fast").waitFor();
    await page.getByLabel("Lines that contain").fill("for ?slow");
    await region(page, "Log").getByText("asked for ?fast").waitFor({ state: "detached" });
    expect(await region(page, "Log").locator("pre").textContent()).toContain("asked for ?slow");
    await page.getByLabel("Lines that contain").fill("never logged");
    await page.getByText("No line matches.").waitFor();
  });

  test("a rollback happens only after a question, and only with the right to make it", async () => {
    const code = (body: string) => files.file(`${body}.js`, functionReturning(body));
    await clad("fn create --name shop --env node --url /released/shop --code", code("one"));
    await clad("fn update --name shop --code", code("two"));
    const answer = async (page: Page, button: string) => {
      await page.getByRole("button", { name: "Roll back to shop-v1" }).click();
      await page.getByRole("dialog").getByRole("button", { name: button }).click();
    };
    const viewer = await openConsole(
      await asMember(cluster, files, namespace, "view"),
      `${pathOf("shop")}/versions`,
      asOwnTenant,
    );
    await answer(viewer, "Roll back");
    await viewer.getByRole("alert").getByText("forbidden").waitFor();
    const page = await openConsole(editor, `${pathOf("shop")}/versions`, asOwnTenant);
    await answer(page, "Cancel");
    expect((await cluster.call("/released/shop")).text).toBe("two");

    await answer(page, "Roll back");
    await page.getByRole("dialog").getByRole("button", { name: "Roll back" }).waitFor({ state: "detached" });
    expect([await page.getByRole("alert").count(), (await cluster.call("/released/shop")).text]).toEqual([
      0,
      "one",
    ]);
  });

  test("a dead letter is redriven, and then succeeds", async () => {
    let status = 500;
    await cluster.deploy(namespace, "job", (await recorder(() => status)).code);
    await clad("fn update --name job --async-retry-max-attempts 1");
    const [, id = ""] = /invocationId: (\S+)/.exec(await clad("fn test --name job --async --method POST"))!;
    const page = await openConsole(editor, `${pathOf("job")}/dead-letters`, asOwnTenant);
    await page.getByRole("button", { name: `Redrive ${id}` }).click();
    status = 200;
    await page.getByRole("dialog").getByRole("button", { name: "Redrive" }).click();
    await page.getByText("1 dead letter redriven").waitFor();
    await page.getByRole("button", { name: "Close" }).click();
    await page.getByText("No async call has failed for good.").waitFor();
    await page.getByRole("link", { name: "Async calls" }).click();
    await page.getByRole("row", { name: id }).getByText("succeeded").waitFor();
  });

  test("usage covers the chosen period, and its CSV has the same rows", async () => {
    const page = await openConsole(cluster, "/usage");
    await page.getByRole("button", { name: "7 days" }).click();
    await page.getByRole("rowheader", { name: namespace }).waitFor();
    await goTo(page, `/tenants/${namespace}/usage`);
    await page.getByRole("button", { name: "7 days" }).click();
    await eventually(async () =>
      expect(await page.getByRole("rowheader").allTextContents()).toContain("shop"),
    );
    const [download] = await Promise.all([
      page.waitForEvent("download"),
      page.getByRole("button", { name: "Save as CSV" }).click(),
    ]);
    expect(await text(await download.createReadStream())).toMatch(/^tenant,function,[^]*^released,shop,2,/m);

    await page.getByLabel("From").fill("2020-01-01");
    await page.getByLabel("To", { exact: true }).fill("2020-01-31");
    await page.getByText("Nothing was used in this period.").waitFor();
  });
});
