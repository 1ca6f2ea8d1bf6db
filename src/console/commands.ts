/** Finds the commands in Cladding's messages. */

const PROGRAM = "(?:clad|kubectl|helm|velero|docker) ";

/** A command is in quotes or backticks, or it ends its line after a colon. */
const COMMAND = new RegExp(`"(${PROGRAM}[^"]+)"|\`(${PROGRAM}[^\`]+)\`|(?<=^|:\\s+)(${PROGRAM}.+)$`, "gm");

export function splitCommands(message: string): { text: string; isCommand: boolean }[] {
  let end = 0;
  const parts = [...message.matchAll(COMMAND)].flatMap(
    ({ 0: whole, 1: quoted, 2: marked, 3: last, index }) => {
      const before = message.slice(end, index);
      end = index + whole.length;
      return [
        { text: before, isCommand: false },
        { text: quoted ?? marked ?? last ?? "", isCommand: true },
      ];
    },
  );
  return [...parts, { text: message.slice(end), isCommand: false }].filter(({ text }) => text);
}
