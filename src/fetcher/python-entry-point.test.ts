import { expect, test } from "vitest";
import { unsupportedEntryPoint } from "./python-entry-point.ts";

const ASYNC = 'async def main():\n    return "x"\n';
const FLASK = "from flask import Flask, request\nmain = Flask(__name__)\n";

test.each([
  [ASYNC, "an async function"],
  ["def main(environ, start_response):\n    return []", "a WSGI app"],
  [
    `"""It's main = 1."""\r\n${ASYNC}# main = 2\nif __name__ == "__main__":\n    run(main())`,
    "an async function",
  ],
  [`${FLASK}CORS(main)\n@main.get("/")\ndef index():\n    return "main"`, "a Flask app"],
  ["import flask\nmain: flask.Flask = flask.Flask(__name__)", "a Flask app"],
  [
    'from fastapi import (\n  FastAPI,\n)\nmain = FastAPI(\n  title=name("a)"),\n)  # The app',
    "a FastAPI app",
  ],
])("%j is refused as %s", (text, found) => {
  expect(unsupportedEntryPoint(text, "main")).toBe(found);
});

test.each([
  "async def work():\n    pass\ndef main():\n    return asyncio.run(work())",
  `@async_to_sync\n${ASYNC}`,
  `@retry(\n    3,\n)\n\n# Why\n${ASYNC}`,
  `${ASYNC}main = async_to_sync(main)`,
  `${ASYNC}x = 1; main = sync(main)`,
  `${ASYNC}(a,\n main) = pair`,
  `${ASYNC}[main] = one`,
  `${ASYNC}for(a, main) in pairs: pass`,
  `${ASYNC}with wrap() as main: pass`,
  `${ASYNC}print(main := wrap())`,
  `${ASYNC}def main():\n    return "y"`,
  `${ASYNC}try:\n    from other import (a,\n main)\nexcept ImportError:\n    pass`,
  `${ASYNC}from other import *`,
  `${ASYNC}globals()["main"] = wrap()`,
  `${ASYNC}def patch():\n    global main\n    main = wrap()\npatch()`,
  `'''\n${ASYNC}'''\nfrom other import *`,
  `"""\n${ASYNC}"""\ndef __getattr__(name):\n    return work`,
  "class A:\n    async def main(self):\n        pass\ndef __getattr__(name):\n    return work",
  "from flask import Flask\napp = Flask(__name__)\ndef main():\n    return app.name",
  "from flask import Flask\nmain = Flask(__name__).full_dispatch_request",
  "from flask import Flask\nmain = Flask(__name__) and wrap()",
  "from flask import Flask\nmain = adapt(Flask(__name__))",
  "from adapters import Flask\nmain = Flask(__name__)",
  "from flask import Flask\nclass Flask(Flask):\n    pass\nmain = Flask(__name__)",
  `${FLASK}main.__class__ = Callable`,
])("%j may work, and is not refused", (text) => {
  expect(unsupportedEntryPoint(text, "main")).toBeUndefined();
});
