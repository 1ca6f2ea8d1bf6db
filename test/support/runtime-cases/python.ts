/** The cases for the Python runtime and its builder. */

import { utf16 } from "../zips.ts";
import { post, type Case } from "./case.ts";

const main = (body: string, top = "") =>
  `from flask import Response, current_app, request\n${top}\ndef main():\n${body.replace(/^/gm, "    ")}\n`;

const DATABASE = `import sqlite3, time\ndb = sqlite3.connect(":memory:")`;
const QUERY = `db.execute("select 'yes'").fetchone()[0]`;
/** Returns a function that responds only when `calls` requests are running in it at the same time. */
const barrierFunction = (calls: number, top = "") =>
  main(
    `everyone.wait(WAIT)\nreturn "yes"`,
    `import os, threading\n${top}\neveryone = threading.Barrier(${calls})\nWAIT = 3 if "USERFUNCVOL" in os.environ else 60`,
  );
const GEVENT = { WSGI_FRAMEWORK: "GEVENT" };

export const PYTHON_CASES: Case[] = [
  // Loading
  { title: "one file", code: main("return __name__"), gives: "mod" },
  {
    title: "a function of main.py",
    code: { "main.py": "run = lambda: 'yes'" },
    entryPoint: "run",
    gives: "yes",
  },
  {
    title: "a module in a package",
    code: { "app/a.py": "from .b import run", "app/b.py": "run = lambda: 'yes'" },
    entryPoint: "app.a.run",
    gives: "yes",
  },
  {
    title: "the packages of Fission's image",
    code: main(
      "return 'yes'",
      "import certifi, chardet, dateutil, httplib2, jinja2, redis, requests, sentry_sdk, six",
    ),
    gives: "yes",
  },
  {
    title: "gevent",
    code: main("return 'yes'", "import gevent"),
    gives: { refused: /'gevent' \(line 2\)\. List its package in requirements\.txt/ },
    onFission: "yes",
  },
  {
    title: "a module with the name of an installed one",
    code: {
      "main.py": main("return getattr(redis, 'WHOSE', 'installed')", "import redis"),
      "redis.py": "WHOSE = 'own'",
    },
    gives: "own",
    onFission: "installed",
  },
  {
    title: "a syntax error",
    code: { "main.py": "import lib.a", "lib/a.py": "\ndef (" },
    gives: { refused: /^SyntaxError: invalid syntax \(lib\/a\.py, line 2\)$/ },
    onFission: { refused: /Internal Server Error/ },
  },
  {
    title: "an entry point whose module is missing",
    code: { "app.py": "" },
    gives: { refused: /'main'\. At the archive's top are: app\.py/ },
    onFission: { refused: /Internal Server Error/ },
  },

  // Threads
  { title: "a sqlite3 connection of the module", code: main(`return ${QUERY}`, DATABASE), gives: "yes" },
  ...[{}, GEVENT].map((env): Case => ({
    title: `that connection, in calls that overlap ${JSON.stringify(env)}`,
    env,
    code: main(`time.sleep(0.05)\nreturn ${QUERY}`, DATABASE),
    atOnce: 8,
    gives: "yes",
  })),
  {
    title: "that connection, in a streamed answer",
    code: main(`return Response(${QUERY} for _ in range(2))`, DATABASE),
    atOnce: 4,
    gives: "yesyes",
  },
  {
    title: "signals, while loading and in a call",
    code: main(
      "signal.signal(signal.SIGALRM, signal.SIG_IGN)\nreturn 'yes'",
      "import signal\nsignal.signal(signal.SIGUSR1, signal.SIG_IGN)",
    ),
    gives: "yes",
  },
  {
    title: "the event loop of the module",
    code: main(
      "return asyncio.get_event_loop().run_until_complete(asyncio.sleep(0, 'yes'))",
      "import asyncio\nasyncio.set_event_loop(asyncio.new_event_loop())",
    ),
    gives: "yes",
  },
  {
    title: "a pool of processes",
    code: main(
      "with multiprocessing.get_context('fork').Pool(1) as pool:\n    pool.apply_async(time.sleep, [600])\n    time.sleep(1)\nreturn 'yes'",
      "import multiprocessing, time",
    ),
    gives: "yes",
  },
  {
    title: "36 calls at once",
    code: barrierFunction(36),
    atOnce: 36,
    gives: "yes",
    onFission: { status: 500 },
  },
  {
    title: "calls at once, with a connection for all threads",
    code: barrierFunction(2, "import sqlite3\ndb = sqlite3.connect(':memory:', check_same_thread=False)"),
    atOnce: 2,
    gives: "yes",
    onFission: { status: 500 },
  },
  {
    title: "RUNTIME_THREADS=1",
    env: { RUNTIME_THREADS: "1" },
    code: main("time.sleep(0.05)\nreturn threading.current_thread().name", "import threading, time"),
    atOnce: 4,
    gives: "MainThread",
  },

  // Requests and responses
  {
    title: "a JSON body, a path and a query",
    code: main("return [request.json, request.path, request.args['c']]"),
    request: { ...post("application/json", "1"), path: "/a/b?c=%C3%B6" },
    gives: '[1,"/a/b","\\u00f6"]\n',
  },
  {
    title: "a large body",
    code: main("return str(len(request.get_data()))"),
    request: post("text/plain", "x".repeat(3e6)),
    gives: "3000000",
  },
  {
    title: "PATCH",
    code: main("return request.method"),
    request: { method: "PATCH" },
    gives: "PATCH",
    onFission: { status: 405 },
  },
  {
    title: "a path under /static",
    code: main("return 'yes'"),
    request: { path: "/static/a" },
    gives: "yes",
    onFission: { status: 404 },
  },
  {
    title: "a path variable with an underscore, as the router sends it",
    code: main("return request.headers['X-Fission-Params-Order_id']"),
    request: { headers: { "X-Fission-Params-Order_id": "42", "X-Fission-Params-Order-Id": "42" } },
    gives: "42",
  },
  {
    title: "a status and headers",
    code: main("return {'a': 1}, 201, {'X-A': 'b'}"),
    gives: { status: 201, text: '{"a":1}\n', headers: { "x-a": "b" } },
  },
  {
    title: "an event stream that sets Connection",
    code: main("return Response(iter(['data: a\\n\\n']), headers={'Connection': 'keep-alive'})"),
    gives: "data: a\n\n",
  },
  {
    title: "a stream that reads the request",
    code: main(
      "return Response(stream_with_context(request.args['a'] for _ in range(2)))",
      "from flask import stream_with_context",
    ),
    request: { path: "/?a=b" },
    gives: "bb",
  },
  {
    title: "a file",
    code: main(
      "return send_file(io.BytesIO(b'yes'), 'text/plain')",
      "import io\nfrom flask import send_file",
    ),
    gives: "yes",
  },
  { title: "abort", code: main("abort(418)", "from flask import abort"), gives: { status: 418 } },
  {
    title: "an exception",
    code: main("raise ValueError('private')"),
    gives: { status: 500, log: /ValueError: private/ },
  },
  {
    title: "exit()",
    code: main("raise SystemExit"),
    gives: { status: 500, log: /has called exit/ },
    onFission: { noAnswer: true },
  },

  // Logs
  {
    title: "the app's logger",
    code: main("current_app.logger.debug('noted')\nreturn ''"),
    gives: { log: /noted/ },
  },
  {
    title: "the root logger",
    code: main("logging.info('noted')\nreturn ''", "import logging"),
    gives: { log: /noted/ },
  },
  {
    title: "the function's own log format",
    code: main(
      "logging.debug('noted')\nreturn ''",
      "import logging\nlogging.basicConfig(level='DEBUG', format='own %(message)s')",
    ),
    gives: { log: /own noted/ },
  },
  {
    title: "SENTRY_DSN",
    env: { SENTRY_DSN: "http://key@127.0.0.1:1/1", SENTRY_RELEASE: "v7" },
    code: main(
      "client = sentry_sdk.get_client()\nreturn [client.options['release'], 'flask' in client.integrations]",
      "import sentry_sdk",
    ),
    gives: '["v7",true]\n',
  },

  // Builds
  {
    title: "a source with no requirements",
    isBuilt: true,
    code: { "main.py": main("return 'yes'") },
    gives: "yes",
  },
  {
    title: "a requirements.txt in UTF-16",
    isBuilt: true,
    code: { "main.py": main("return 'yes'"), "requirements.txt": utf16("--no-index\r\n") },
    gives: "yes",
  },
  {
    title: "a requirement that is not found",
    isBuilt: true,
    code: { "requirements.txt": "--no-index\nabsent\n" },
    gives: { buildFails: /No matching distribution found for absent/ },
  },
];
