import { expect, test } from "vitest";
import type { Package } from "../../api/kinds.ts";
import { replaceChecksums, replaceCode, unseenPart } from "./packages.ts";

test("each line is printed once, even though the Package keeps only the end of the log", () => {
  const log = Array.from({ length: 500 }, (_, i) => `step ${i}\n`).join("");
  let [window, shown] = ["", ""];
  for (let end = 90; end < log.length + 90; end += 90) {
    const next = (end > 400 ? "[cut]\n" : "") + log.slice(Math.max(end - 400, 0), end);
    shown += unseenPart(window, next);
    window = next;
  }
  expect(shown).toBe(log);
});

test("the log of another attempt is shown from its start", () => {
  expect(unseenPart("the first attempt got as far as this and no further\n", "again\n")).toBe("again\n");
});

test("a new image keeps the folder and the pull Secrets, and drops the digest", () => {
  const kept = { subPath: "app", imagePullSecrets: [{ name: "login" }] };
  const pkg: Package = {
    spec: { environment: {}, deployment: { oci: { image: "shop:1", digest: "sha256:1", ...kept } } },
  };
  replaceCode(pkg, { deployment: { oci: { image: "shop:2" } } }, {});
  expect(pkg.spec.deployment).toEqual({ oci: { image: "shop:2", ...kept } });
});

test("a checksum by itself goes to the archive's URL, if there is one", () => {
  const url = "https://example.test/code.zip";
  const pkg: Package = { spec: { environment: {}, deployment: { url } } };
  replaceChecksums(pkg, { deploychecksum: "AB" });
  expect(pkg.spec.deployment).toEqual({ url, checksum: { type: "sha256", sum: "ab" } });
  expect(() => replaceChecksums(pkg, { srcchecksum: "ab" })).toThrow("no source URL");
});
