/** Tests that the Node.js runtime keeps the bytes and the length of a body, against its real process. */

import { createHmac } from "node:crypto";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { begin, NODE_VERSIONS, send, serveNode } from "../support/built-in-runtime.ts";
import { scratch } from "../support/commands.ts";
import { eventually } from "../support/eventually.ts";
import { startRuntime } from "../support/runtime-servers.ts";

const files = scratch();
afterAll(() => files.remove());

describe.each(NODE_VERSIONS)("on %s", (_, program) => {
  let node: string;
  beforeAll(async () => void (node = await program()));

  test("a text in an East Asian character set is decoded", async () => {
    const { host } = await serveNode(
      files,
      node,
      "export default ({ request }) => ({ status: 200, body: request.body });",
    );
    const headers = { "content-type": "text/plain; charset=shift_jis" };
    const response = await fetch(`http://${host}`, {
      method: "POST",
      headers,
      body: Buffer.from("93fa967b", "hex"),
    });
    expect(await response.text()).toBe("日本");
  });

  test("a Fetch handler's Content-Length is kept if it is right, and never hides a part of the body", async () => {
    const { host, output } = await serveNode(
      files,
      node,
      `export default { fetch(request) {
  let { size, length, kind } = Object.fromEntries(new URL(request.url).searchParams);
  const stream = new ReadableStream({
    pull(stream) {
      if (size > 0) stream.enqueue(new Uint8Array(1000));
      else if (kind === "stalls") console.log("stalled");
      else stream.close();
      size -= 1000;
    },
    cancel: () => console.log("cancelled", kind),
  });
  return new Response(kind === "text" ? "ö".repeat(size / 2) : stream, { status: 206, headers: { "content-length": length } });
} }`,
    );
    const get = (size: number, length: number | string, kind = "") =>
      send(host, `/?size=${size}&length=${length}&kind=${kind}`);
    for (const [size, length, sent, kind] of [
      [3e6, 3e6, "3000000"],
      [0, 0, "0"],
      [5000, 5000, "5000"],
      [5000, 1000, "5000"],
      [5000, 9000, "5000"],
      [3e6, 1000, undefined],
      [3e6, "many", undefined],
      [3e6, 4e6, "3000000", "text"],
    ] as const) {
      const { status, bytes, headers } = await get(size, length, kind);
      expect([status, bytes.length, headers["content-length"]]).toEqual([206, size, sent]);
    }
    for (const length of [2e6, 4e6]) {
      await expect(get(3e6, length)).rejects.toThrow();
      await eventually(() => expect(output()).toContain(`does not have the ${length} bytes`));
    }

    const waiting = begin(host, "/?size=1000&length=9000&kind=stalls").sent.end();
    await eventually(() => expect(output()).toContain("stalled"));
    waiting.destroy();
    await eventually(() => expect(output()).toContain("cancelled stalls"));
  });

  test("a Response keeps the bytes and headers that it was made with", async () => {
    const { host } = await serveNode(
      files,
      node,
      `export default { fetch() {
  const bytes = Buffer.from("mine"), headers = { owner: "mine" };
  const response = new Response(bytes, { headers });
  bytes.write(headers.owner = "else");
  return response;
} }`,
    );
    expect(await send(host, "/")).toMatchObject({ text: "mine", headers: { owner: "mine" } });
  });

  test("a webhook gets request.rawBody when a chunked body of a type that is not parsed arrives slowly", async () => {
    const { host } = await serveNode(
      files,
      node,
      `import { createHmac } from "node:crypto";
export default ({ request }) => ({ status: 200, body: createHmac("sha256", "key").update(request.rawBody).digest("hex") })`,
    );
    const headers = { "content-type": "application/cloudevents+json" };
    const { sent, response } = begin(host, "/", { method: "POST", headers });
    sent.write('{"a":');
    await sleep(1300);
    sent.end("1}");
    expect(await text(await response)).toBe(createHmac("sha256", "key").update('{"a":1}').digest("hex"));
  });

  test("a Fission-style function can use the global Request as the standard one", async () => {
    const { host } = await serveNode(
      files,
      node,
      `export default async () => {
  const request = new Request("data:,fetched", { method: "POST", body: "sent" });
  const copy = request.clone();
  return { status: 200, body: [Request.name, copy instanceof Request, await new Request(copy).text(), await (await fetch(request)).text()] };
}`,
    );
    expect((await send(host, "/")).text).toBe('["Request",true,"sent","fetched"]');
  });
});

test("in place of Fission's image, the runtime leaves out the headers of a Response, and says why", async () => {
  const { host, output, specialize } = await startRuntime(files, "node");
  await specialize("deployarchive", 'export default () => Response.redirect("https://shop.example/")', {});
  const { status, headers } = await send(host, "/");
  expect([status, headers.location]).toEqual([302, undefined]);
  await eventually(() => expect(output()).toMatch(/headers were not sent.*--runtime node/));
});
