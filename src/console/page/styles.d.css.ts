/** Lets the console's page import its style sheet as text. */

declare const text: string;
export default text;
