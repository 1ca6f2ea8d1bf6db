/** The cases for the binary runtime and its builder. */

import { readFileSync } from "node:fs";
import { utf16 } from "../zips.ts";
import { post, type Case } from "./case.ts";

export const BINARY_CASES: Case[] = [
  {
    title: "the body as input",
    code: 'read -r word; echo "$word"',
    request: post("text/plain", "größe\n"),
    gives: "größe\n",
  },
  {
    title: "the request's variables",
    code: 'printf "%s" "$REQUEST_METHOD $REQUEST_URI $CONTENT_LENGTH $HTTP_WORD"',
    request: { path: "/a?b=c", method: "PUT", body: "four", headers: { word: "yes" } },
    gives: "PUT /a?b=c 4 yes",
  },
  {
    title: "a header with a hyphen, in the shell",
    code: 'printf "[$HTTP_X_WORD]"',
    request: { headers: { "x-word": "yes" } },
    gives: "[yes]",
    onFission: "[]",
  },
  {
    title: "the container's variables",
    code: 'printf "[$WORD]"',
    env: { WORD: "yes" },
    gives: "[yes]",
    onFission: "[]",
  },
  {
    title: "an entry point",
    code: { "a.sh": "printf a", "bin/b.sh": "printf b" },
    entryPoint: "bin/b.sh",
    gives: "b",
  },
  ...["#!/bin/sh", "#!/usr/bin/env sh", "#!/bin/ash", ""].map((first): Case => ({
    title: `Alpine's shell syntax under '${first}'`,
    code: `${first}\nset -o pipefail; source /dev/null; word=yeah; [[ $word == yeah ]] && echo -e "\${word/ah/s}\\t"; echo "a\\nb"`,
    gives: "yes\t\na\\nb\n",
    needsBusyBox: true,
  })),
  {
    title: "an option on the first line",
    code: "#!/bin/sh -e\nfalse\nprintf yes",
    gives: { status: 500 },
    onFission: "yes",
  },
  {
    title: "a compiled program",
    code: readFileSync("/bin/echo"),
    gives: "\n",
    onFission: { status: 500 },
  },
  { title: "a failure", code: "printf half; exit 3", gives: { status: 500 } },
  { title: "standard error", code: "echo noted >&2; printf yes", gives: { text: "yes", log: /noted/ } },
  {
    title: "a script in UTF-16",
    code: utf16("printf yes"),
    gives: { refused: /The script is saved as UTF-16/ },
    onFission: { status: 500 },
  },
  ...[
    ["{}", "text/plain; charset=utf-8"],
    ["<h1>Hello</h1>", "text/html; charset=utf-8"],
    ['<?xml version="1.0"?>', "text/xml; charset=utf-8"],
    ["%%PDF-1.7", "application/pdf"],
    ["\\211PNG\\r\\n\\032\\n", "image/png"],
    ["\\377\\330\\377", "image/jpeg"],
    ["\\000\\001", "application/octet-stream"],
  ].map(([output, type = ""]): Case => ({
    title: `an output of ${type}`,
    code: `printf '${output}'`,
    gives: { headers: { "content-type": type } },
  })),

  // Builds
  {
    title: "a build.sh in Alpine's shell syntax",
    isBuilt: true,
    code: { "build.sh": "#!/bin/sh\n[[ -d $SRC_PKG ]] && echo -e 'printf\\tyes' > run" },
    entryPoint: "run",
    gives: "yes",
    needsBusyBox: true,
  },
  {
    title: "a build.sh that fails",
    isBuilt: true,
    code: { "build.sh": "#!/bin/sh\nexit 3", run: "printf yes" },
    entryPoint: "run",
    gives: { buildFails: /status 3/ },
    onFission: "yes",
  },
];
