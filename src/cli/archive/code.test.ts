import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { sha256 } from "../../base/data.ts";
import { messageOf } from "../../base/errors.ts";
import { codeFrom } from "./code.ts";

async function codeAt(urlFor: (host: string) => string) {
  const server = createServer(({ url }, answer) =>
    answer.writeHead(url === "/code.zip" ? 200 : 403).end("code"),
  );
  onTestFinished(() => void server.close());
  await once(server.listen(0, "127.0.0.1"), "listening");
  const url = urlFor(`127.0.0.1:${(server.address() as AddressInfo).port}`);
  return codeFrom({ sourcearchive: [url] }, () => Promise.reject(new Error("There are no files to pack.")));
}

test("a URL is stored with the checksum of its content", async () => {
  expect((await codeAt((host) => `http://${host}/code.zip`))?.source?.checksum?.sum).toBe(sha256("code"));
});

test.each([
  (host: string) => `http://${host}/code.zip?token=sesame`,
  (host: string) => `http://ada:sesame@${host}/code.zip`,
])("a URL that cannot be downloaded is named without its secret (%#)", async (urlFor) => {
  const message = await codeAt(urlFor).catch(messageOf);
  expect(message).toMatch(/^Cannot download http:\/\/127.0.0.1:\d+\/code.zip .* --srcchecksum/);
  expect(message).not.toContain("sesame");
});
