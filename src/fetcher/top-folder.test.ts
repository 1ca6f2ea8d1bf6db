import { expect, test } from "vitest";
import { containsEntryPoint, containsProject } from "./top-folder.ts";

const folder = (listing: string) => {
  const [name = "", ...entries] = listing.split(/:? /);
  return { name, entries };
};

test.each([
  ["shop: index.js lib", "", true],
  ["shop: index.js lib", "lib/app.run", true],
  ["shop: main.py", "handler", true],
  ["shop: app.py __init__.py", "app.run", true],
  ["shop: run", "", true],
  ["shop: app.php", "app.php::run", true],
  ["shop.v2: run.sh", "./run.sh", true],
  ["shop: shop.js", "shop", true],
  ["shop: shop.py main.py", "shop.main", true],
  ["shop: shop requirements.txt", "shop.main.run", true],
  ["shopping: shop.js", "shop.run", true],
  // These entry points include the folder's name, or belong to a runtime whose conventions are unknown.
  ["shop: index.js", "shop", false],
  ["shop: index.js shop.js", "shop.run", false],
  ["shop: app.js shop.js", "./shop/app.run", false],
  ["shop: main.py shop.py", "shop.main.run", false],
  ["main: __init__.py main.py", "", false],
  ["io: fission", "io.fission.Hello", false],
  ["model: 0001", "model", false],
  ["public: index.html style.css", "", false],
  ["lib: app.rb", "handler", false],
])(
  "a deployment of only %s, with the entry point '%s', is that folder: %s",
  (listing, entryPoint, expected) => expect(containsEntryPoint(folder(listing), entryPoint)).toBe(expected),
);

test.each([
  ["shop: package.json", "", true],
  ["build: package.json", "build", true],
  ["build: package.json", "npm ci && npm run compile", true],
  ["shop: requirements.txt", "/build", true],
  ["shop: make.sh", "./make.sh", true],
  ["shop: scripts", "/bin/sh scripts/make.sh", true],
  ["shop: index.js", "", false],
  ["shop: build.sh", "./shop/build.sh", false],
  ["shop: build.sh", "sh shop/build.sh", false],
  ["shop: package.json", 'cd "$SRC_PKG/shop" && npm ci', false],
  ["shop: package.json", "/opt/own-build", false],
])("with the source %s and the command '%s', the top folder is the root: %s", (listing, command, expected) =>
  expect(containsProject(folder(listing), command)).toBe(expected),
);
