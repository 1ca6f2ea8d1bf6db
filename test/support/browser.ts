/** Starts Chromium and `clad console` for the tests of the web console. */

import { spawn } from "node:child_process";
import { createInterface } from "node:readline";
import { chromium, type BrowserContextOptions, type Page } from "playwright-core";
import { expect, onTestFinished } from "vitest";
import { MINUTE } from "../../src/base/time.ts";
import { onPath } from "../../src/local/paths.ts";
import type { TestCluster } from "./cluster.ts";
import { CLAD, words } from "./commands.ts";

export const CHROMIUM = process.env.CHROMIUM_PROGRAM ?? (await onPath("chromium"))[0];

/**
 * Opens the URL in a new browser. The test fails if a script throws or the Content Security Policy blocks
 * something.
 */
export async function openPage(url: string, options: BrowserContextOptions = {}): Promise<Page> {
  const browser = await chromium.launch({ executablePath: CHROMIUM, args: ["--disable-quic"] });
  const page = await browser.newPage({ viewport: { width: 1280, height: 800 }, ...options });
  const pageErrors: string[] = [];
  page.on("pageerror", ({ message }) => pageErrors.push(message));
  page.on("console", (line) => line.text().includes("Content Security") && pageErrors.push(line.text()));
  page.setDefaultTimeout(Number(process.env.TEST_TIMEOUT_MS ?? 2 * MINUTE));
  onTestFinished(async () => {
    await browser.close();
    expect(pageErrors).toEqual([]);
  });
  await page.goto(url);
  return page;
}

/**
 * Runs `clad console` until the test ends. Returns a function that reads the next link that the command
 * prints.
 */
export function startConsole(as: TestCluster, flags = ""): () => Promise<string> {
  const [node = "", ...args] = [...CLAD, ...words(`console ${flags}`)];
  const child = spawn(node, args, {
    env: { ...process.env, ...as.env },
    stdio: ["ignore", "pipe", "ignore"],
  });
  onTestFinished(() => void child.kill());
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  return async () => String((await lines.next()).value);
}

/** Opens the console as this user, at a path such as `/tenants`. */
export async function openConsole(
  as: TestCluster,
  path: string,
  flags = "",
  options?: BrowserContextOptions,
): Promise<Page> {
  const page = await openPage(await startConsole(as, flags)(), options);
  await page.getByRole("heading", { name: "Overview" }).waitFor();
  await goTo(page, path);
  return page;
}

export const goTo = (page: Page, path: string) => page.goto(new URL(`/#${path}`, page.url()).href);

export const region = (page: Page, name: string) => page.getByRole("region", { name, exact: true });
