import { expect, test } from "vitest";
import { startListeners } from "../../../test/support/listeners.ts";
import { range } from "../../../test/support/load.ts";

async function start() {
  const listeners = await startListeners({
    pod: ({ url = "" }, response) =>
      url === "/cut" ? response.destroy() : response.writeHead(parseInt(url.slice(1))).end(),
  });
  const series = async (name: string) =>
    (await listeners.metrics.call("/")).text
      .split("\n")
      .filter((line) => line.startsWith(`fission_function_${name}`));
  return { ...listeners, series };
}

const labels = (code: number) =>
  `{function_namespace="ns",function_name="f",path="/f",method="GET",code="${code}"}`;

test("requests and the router's errors are counted by route and status, until the function is deleted", async () => {
  const { router, series, deleteFunction } = await start();
  for (const path of ["/f/200", "/f/200?a=b", "/f/404", "/f/cut", "/elsewhere"]) await router.call(path);

  const counts = [`${labels(200)} 2`, `${labels(404)} 1`, `${labels(500)} 1`];
  const named = (name: string, lines: string[]) => lines.map((line) => `fission_function_${name}${line}`);
  expect(await series("calls_total")).toEqual(named("calls_total", counts));
  expect(await series("errors_total")).toEqual(named("errors_total", counts.slice(1)));
  expect(await series("overhead_seconds_count")).toEqual(named("overhead_seconds_count", counts));

  deleteFunction();
  await router.call("/f/200");
  expect(await series("")).toEqual([]);
});

test("requests are counted under the route's pattern, and nonstandard status codes are counted together", async () => {
  const { router, metrics, deleteFunction } = await start();
  for (const path of ["/f/200", "/f/200?a=b", "/f/404", "/f/777"]) await router.call(path);
  const labels = 'path="/f",method="GET"';
  expect((await metrics.call("/")).text.match(/^http_requests_(total|in_flight|\w+_count).*/gm)).toEqual([
    `http_requests_total{${labels},code="200"} 2`,
    `http_requests_total{${labels},code="404"} 1`,
    `http_requests_total{${labels},code="other"} 1`,
    `http_requests_in_flight{${labels}} 0`,
    `http_requests_duration_seconds_count{${labels}} 4`,
  ]);
  deleteFunction();
  expect((await metrics.call("/")).text).not.toContain(labels);
});

test("the number of series for one function is limited", async () => {
  const { router, series } = await start();
  for (const code of range(400, 520)) await router.call(`/f/${code}`);
  expect(await series("calls_total")).toHaveLength(100);
  expect(await series("overhead_seconds_count")).toHaveLength(100);
});
