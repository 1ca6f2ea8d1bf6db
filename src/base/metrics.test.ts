import { expect, test } from "vitest";
import { succeed } from "../../test/support/commands.ts";
import { MIB } from "./streams.ts";

const scrapingAroundGarbage = `
import { Metrics } from "./src/base/metrics.ts";
const metrics = new Metrics().withProcess();
async function external() {
  let text;
  await metrics.send({ writeHead: () => ({ end: (sent) => (text = sent) }) }, "all");
  return Number(/^nodejs_external_memory_bytes (.*)/m.exec(text)[1]);
}
const before = await external();
for (let i = 0; i < 128; i++) Buffer.alloc(65536);
console.log(String((await external()) - before));`;

test("under --expose-gc, a scrape counts no buffer that is garbage", async () => {
  const node = [process.execPath, "--expose-gc", "--import", "tsx", "--input-type=module"];
  expect(Number(await succeed([...node, "-e", scrapingAroundGarbage]))).toBeLessThan(MIB);
});
