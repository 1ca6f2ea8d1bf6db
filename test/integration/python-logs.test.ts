/** Tests that the built-in Python runtime writes the log format of src/api/request-log.ts. */

import { describe, expect, test } from "vitest";
import { hasRequestId, requestSummary, withRequestId } from "../../src/api/request-log.ts";
import { eventually } from "../support/eventually.ts";
import { fastApi, FRAMEWORKS, hasPython, serving } from "../support/python-runtime.ts";
import type { Code } from "../support/runtime-servers.ts";

const withId = (id: string) => ({ headers: { "x-fission-request-id": id } });

/** Waits until a request has ended, and returns its lines with a duration of 0. */
function linesOf(output: () => string, id: string): Promise<string[]> {
  return eventually(() => {
    const lines = output()
      .split("\n")
      .filter((line) => hasRequestId(line, id));
    expect(lines.at(-1)).toMatch(/ \d{3} \d+ ms$/);
    return lines.map((line) => line.replace(/\d+ ms$/, "0 ms"));
  });
}

/** Prints the word in every way, with pauses in which other requests print. */
const TALK = `
import asyncio, concurrent.futures, logging, sys, threading, time
shared_pool = concurrent.futures.ThreadPoolExecutor(2)
def talk(word):
    print(word, end=" ", flush=True)
    time.sleep(0.02)
    print("print")
    logging.info("%s logging", word)
    sys.stdout.buffer.write(f"{word} bytes\\n".encode())
    shared_pool.submit(print, word, "pool").result()
    thread = threading.Thread(target=print, args=[word, "thread"])
    thread.start()
    thread.join()
    return ""
async def talk_async(word):
    print(word, end=" ")
    await asyncio.sleep(0.02)
    await asyncio.get_running_loop().run_in_executor(None, talk, word)
    print("async")
    return ""
`;

describe.runIf(hasPython)("Python", () => {
  test("marks text and JSON as request-log.ts does, and logs nothing for a probe or a load", async () => {
    const lines = [
      "plain größe",
      "",
      '{"a":1}',
      '{ "a": 1 } ',
      "{}",
      '{"requestId":"own","größe":1}',
      '{"req":{"requestId":"own"}}',
      '{"requestId":oops}',
      '{"cut',
      ' {"a":1}',
      "{'a': 1}",
      "a\rb",
    ];
    const code = `import flask, sys\nprint("loading", end="")\nmain = lambda: (sys.stdout.write(flask.request.get_data(as_text=True)) and "", 201)`;
    const { send, call, output } = await serving(code);
    await call("/healthz");
    await send("/a%20b?token=secret", { method: "POST", body: lines.join("\n") });
    await linesOf(output, "id");
    const expected = [...lines, requestSummary("POST", "/a%20b", 201, 0)];
    expect(output().replace(/\d+ ms\n$/, "0 ms")).toBe(
      ["loading", ...expected.map((line) => withRequestId(line, "id"))].join("\n"),
    );
  });

  test.each<[string, Code, string[]?]>([
    ["def main", `${TALK}\nimport flask\nmain = lambda: talk(flask.request.args["word"])`],
    [
      "async def main",
      `${TALK}\nimport flask\nasync def main(): return await talk_async(flask.request.args["word"])`,
    ],
    ["FastAPI's def", fastApi(`${TALK}\napp.get("/")(talk)`), FRAMEWORKS],
    ["FastAPI's async def", fastApi(`${TALK}\napp.get("/")(talk_async)`), FRAMEWORKS],
  ])("keeps the lines of concurrent requests apart with %s", async (title, code, packages) => {
    const { send, output } = await serving(code, { packages });
    const ids = Array.from({ length: 20 }, (_, i) => `r${i}`);
    await Promise.all(ids.map((id) => send(`/?word=${id}`, withId(id))));
    for (const id of ids) {
      const printed = [`${id} print`, `INFO ${id} logging`, `${id} bytes`, `${id} pool`, `${id} thread`];
      const expected = [...printed, ...(title.includes("async") ? [`${id} async`] : []), "GET / 200 0 ms"];
      expect(await linesOf(output, id)).toEqual(expected.map((line) => withRequestId(line, id)));
    }
  });

  test.each<[string, Code, string[]?]>([
    ["def main", `import sys\nmain = lambda: print("warned", file=sys.stderr) or 1 / 0`],
    ["FastAPI", fastApi(`app.get("/")(lambda: print("warned", file=sys.stderr) or 1 / 0)`), FRAMEWORKS],
  ])("marks standard error and every line of a traceback with %s", async (_, code, packages) => {
    const { send, output } = await serving(code, { packages });
    expect((await send("/")).status).toBe(500);
    await eventually(() => {
      for (const line of ["warned", "ZeroDivisionError: division by zero", "GET / 500"])
        expect(output()).toContain(`[id] ${line}`);
    });
    expect(output().match(/^(?!\[id\] ).+/gm)).toBeNull();
  });

  test("a thread that outlives its request does not put that id on other requests' work", async () => {
    const { send, output } = await serving(`
import flask, queue, threading
jobs = queue.Queue()
worker = threading.Thread(target=lambda: print(jobs.get()))
def main():
    worker.start() if flask.request.path == "/start" else jobs.put("job")
    return ""`);
    await send("/start", withId("first"));
    await linesOf(output, "first");
    await send("/", withId("second"));
    await eventually(() => expect(output()).toMatch(/^job$/m));
  });
});
