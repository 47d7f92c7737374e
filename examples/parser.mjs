// reheard replay last --parser 'cmd:node examples/parser.mjs'
import { createInterface } from "node:readline";

// Stands for your own parser.
const parse = (text) =>
  [...text.matchAll(/```(\w+)\n(.*?)\n```/gs)].map(([, language, code]) => ({ language, code }));

for await (const line of createInterface({ input: process.stdin })) {
  try {
    console.log(JSON.stringify({ actions: parse(JSON.parse(line).text) }));
  } catch (error) {
    console.log(JSON.stringify({ error: String(error) }));
  }
}
